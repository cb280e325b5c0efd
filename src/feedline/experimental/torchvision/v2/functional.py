"""torchvision's functions with DALI's signatures."""

from typing import Any

import torch

from feedline.experimental.torchvision._shared import InterpolationMode, placed, their_filter, v2

__all__ = [
    "center_crop",
    "crop",
    "gaussian_blur",
    "get_dimensions",
    "get_image_size",
    "get_size",
    "horizontal_flip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "to_grayscale",
    "to_pil_image",
    "to_tensor",
    "vertical_flip",
]


def center_crop(inpt: Any, output_size: Any, device: str = "cpu") -> Any:
    return v2.functional.center_crop(placed(inpt, device), output_size)


def crop(inpt: Any, top: int, left: int, height: int, width: int, device: str = "cpu") -> Any:
    return v2.functional.crop(placed(inpt, device), top, left, height, width)


def gaussian_blur(inpt: Any, kernel_size: Any, sigma: Any = (0.1, 2.0), device: str = "cpu") -> Any:
    return v2.functional.gaussian_blur(placed(inpt, device), kernel_size, sigma)


def horizontal_flip(inpt: Any, device: str = "cpu") -> Any:
    return v2.functional.horizontal_flip(placed(inpt, device))


def vertical_flip(inpt: Any, device: str = "cpu") -> Any:
    return v2.functional.vertical_flip(placed(inpt, device))


def normalize(
    input_data: Any, mean: Any, std: Any, inplace: bool = False, device: str = "cpu"
) -> Any:
    """Unlike torchvision's, it also takes integers, which it does not scale."""
    image = input_data if isinstance(input_data, torch.Tensor) else pil_to_tensor(input_data)
    image = placed(image if image.is_floating_point() else image.float(), device)
    return v2.functional.normalize(image, mean, std, inplace)


def pad(
    inpt: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant", device: str = "cpu"
) -> Any:
    return v2.functional.pad(placed(inpt, device), padding, fill, padding_mode)


def resize(
    inpt: Any,
    size: Any,
    interpolation: Any = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
    device: str = "cpu",
) -> Any:
    return v2.functional.resize(
        placed(inpt, device), size, their_filter(interpolation), max_size, antialias
    )


def resized_crop(
    inpt: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
    device: str = "cpu",
) -> Any:
    return resize(
        crop(inpt, top, left, height, width, device), size, interpolation, None, antialias
    )


def rgb_to_grayscale(inpt: Any, num_output_channels: int = 1, device: str = "cpu") -> Any:
    return v2.functional.rgb_to_grayscale(placed(inpt, device), num_output_channels)


to_grayscale = rgb_to_grayscale


def pil_to_tensor(inpt: Any) -> torch.Tensor:
    return v2.functional.pil_to_tensor(inpt)


def to_tensor(inpt: Any) -> torch.Tensor:
    return v2.functional.to_dtype(v2.functional.to_image(inpt), scale=True).as_subclass(
        torch.Tensor
    )


def to_pil_image(inpt: Any, mode: str | None = None, input_layout: str = "CHW") -> Any:
    if input_layout not in ("CHW", "HWC"):
        raise ValueError(f"'input_layout' must be 'CHW' or 'HWC', not {input_layout!r}")
    is_last = input_layout == "HWC" and inpt.ndim == 3
    return v2.functional.to_pil_image(
        torch.as_tensor(inpt).movedim(-1, 0) if is_last else inpt, mode
    )


def get_dimensions(inpt: Any) -> list[int]:
    return v2.functional.get_dimensions(inpt)


def get_size(inpt: Any) -> list[int]:
    return v2.functional.get_size(inpt)


def get_image_size(inpt: Any) -> list[int]:
    """The width comes first, unlike in `get_size`."""
    return get_size(inpt)[::-1]
