"""A batch as one picture."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

_GAP = 6
_BACKGROUND = (24, 24, 27)
_MAKER_KEY, _MAKER = "Software", "feedline demo"


def write_contact_sheet(images: np.ndarray, path: Path) -> None:
    """Lay NHWC bytes out in a grid, and save it as a PNG that names its maker."""
    count, height, width, _ = images.shape
    rows = math.isqrt(count)
    columns = math.ceil(count / rows)
    across, down = width + _GAP, height + _GAP
    sheet = Image.new("RGB", (_GAP + columns * across, _GAP + rows * down), _BACKGROUND)
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        sheet.paste(Image.fromarray(image), (_GAP + column * across, _GAP + row * down))
    notes = PngImagePlugin.PngInfo()
    notes.add_text(_MAKER_KEY, _MAKER)
    sheet.save(path, "PNG", pnginfo=notes, compress_level=1)


def is_contact_sheet(path: Path) -> bool:
    """Whether `write_contact_sheet` made this file."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_MAKER_KEY) == _MAKER
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
