"""Finding the images in a folder of any layout."""

from pathlib import Path

from feedline._formats.folders import walk
from feedline._formats.images import EXTENSIONS


def find_images(folder: Path) -> list[Path]:
    """The files with an image's extension, at any depth, apart from hidden ones."""
    return sorted(
        folder / below / name
        for below, names in walk(str(folder), enters=_is_shown)
        for name in names
        if _is_shown(name) and name.lower().endswith(EXTENSIONS)
    )


def _is_shown(name: str) -> bool:
    return not name.startswith(".")
