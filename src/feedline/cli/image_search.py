"""Finding the images in a folder of any layout."""

import os
from collections.abc import Iterator
from pathlib import Path

from feedline.formats.images import EXTENSIONS


def find_images(folder: Path) -> list[Path]:
    """The files with an image's extension, at any depth, apart from hidden ones."""
    return sorted(_images_under(folder, visited=set()))


def _images_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    # Datasets are often made of links to folders, and links can form a loop.
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith(".")]
    for entry in shown:
        if entry.is_dir():
            yield from _images_under(folder / entry.name, visited)
        elif entry.name.lower().endswith(EXTENSIONS):
            yield folder / entry.name
