"""Lists of files with labels: from a tree of folders, or from a text file."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

Listing = list[tuple[str, int]]

_LABELLED_LINE = re.compile(r"([^\0]*[^\s\0])\s+([+-]?[0-9]+)")
_QUOTED_LENGTH = 80


def list_folders(
    root: str, file_filters: Sequence[str], folder_filters: Sequence[str], case_sensitive: bool
) -> tuple[Listing, set[str]]:
    """The files one level down, labelled by their folder's rank, and the extensions passed over.

    Names sort by their bytes, so the order is the same in every locale.
    """
    wanted_file = _matcher(file_filters, case_sensitive)
    wanted_folder = _matcher(folder_filters, case_sensitive)
    folders = [name for name in _names(root, folders=True) if wanted_folder.match(name)]
    listing, passed_over = [], set()
    for label, folder in enumerate(folders):
        for name in _names(os.path.join(root, folder), folders=False):
            if wanted_file.match(name):
                listing.append((f"{folder}/{name}", label))
            else:
                passed_over.add(os.path.splitext(name)[1].lower())
    return listing, passed_over


def read_file_list(path: str) -> Listing:
    """Lines of a file name, white space and a label. Blank lines are allowed."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from None
    listing = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if not (parts := _LABELLED_LINE.fullmatch(line.strip())):
            cause = "is not UTF-8 text" if "\0" in line else "is not a name, a space and an integer"
            raise ValueError(f"line {number} of {path} {cause}: {line[:_QUOTED_LENGTH]!r}")
        # The name's UTF-8 bytes go to the file system as they are, whatever the locale.
        listing.append((os.fsdecode(parts[1].encode()), int(parts[2])))
    return listing


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> re.Pattern[str]:
    flags = 0 if case_sensitive else re.IGNORECASE
    # Shells negate a set with "^" as well as with "!".
    expressions = (fnmatch.translate(pattern.replace("[^", "[!")) for pattern in patterns)
    return re.compile("|".join(expressions), flags)


def _names(path: str, folders: bool) -> list[str]:
    with os.scandir(path) as entries:
        return sorted((each.name for each in entries if each.is_dir() == folders), key=os.fsencode)
