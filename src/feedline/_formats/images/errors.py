"""The error for bytes that cannot be decoded, and its usual wordings."""


class ImageError(ValueError):
    """The bytes cannot be decoded. The message is the cause alone; the caller names the file."""


def truncated(format: str) -> ImageError:
    return ImageError(f"the {format} data is truncated")


def corrupt(format: str, detail: str = "") -> ImageError:
    return ImageError(f"the {format} data is corrupt" + (f": {detail}" if detail else ""))


def unsupported(format: str, feature: str) -> ImageError:
    return ImageError(f"{format} images with {feature} are not supported")


def refused(format: str, detail: str = "") -> ImageError:
    """For a library's failure, which does not tell damage from a feature it lacks."""
    cause = f"the {format} data is corrupt or of an unsupported kind"
    return ImageError(cause + (f": {detail}" if detail else ""))
