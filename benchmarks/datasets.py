"""Datasets made from the user's photographs. Each fills the folder of one class."""

import os
import random
import struct
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

_COMMENT_MARKER = 0xFFFE
_CAMERA_WIDTH, _CAMERA_HEIGHT = 4000, 3000


def find_photographs(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def write_copies(photographs: Sequence[Path], folder: Path, count: int) -> None:
    """Each copy has its number in a JPEG comment, so no cache can take it for another."""
    for number in range(count):
        content = photographs[number * len(photographs) // count].read_bytes()
        comment = struct.pack(">HHI", _COMMENT_MARKER, 6, number)
        (folder / f"{number}.jpg").write_bytes(content[:2] + comment + content[2:])


def write_mosaics(photographs: Sequence[Path], folder: Path, count: int) -> None:
    """12 megapixels each. The photographs are not enlarged, so the detail is real."""
    choose = random.Random(1).choice
    for number in range(count):
        mosaic = Image.new("RGB", (_CAMERA_WIDTH, _CAMERA_HEIGHT))
        top = 0
        while top < _CAMERA_HEIGHT:
            left, heights = 0, []
            while left < _CAMERA_WIDTH:
                with Image.open(choose(photographs)) as tile:
                    mosaic.paste(tile, (left, top))
                    left += tile.width
                    heights.append(tile.height)
            top += min(heights)  # the next row covers the ragged edge
        mosaic.save(folder / f"{number}.jpg", quality=90, subsampling="4:2:0")


def write_links(photographs: Sequence[Path], folder: Path, count: int) -> None:
    """Many names in little space, as hard links to a few copies."""
    originals = min(count, 100)
    write_copies(photographs, folder, originals)
    for number in range(originals, count):
        os.link(folder / f"{number % originals}.jpg", folder / f"{number}.jpg")
