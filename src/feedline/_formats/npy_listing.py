"""The files of a dataset of arrays: those in a folder, or those that a text file names."""

import fnmatch
import os

from feedline._formats import access


def list_arrays(root: str, pattern: str) -> list[str]:
    """The matches in `root` and in the folders one level down, sorted by their bytes."""
    folders, files = access.list_folder(root)
    listings = {".": files} | {x: access.list_folder(os.path.join(root, x))[1] for x in folders}
    return [
        f"{folder}/{name}"
        for folder in sorted(listings, key=os.fsencode)
        for name in sorted(listings[folder], key=os.fsencode)
        # macOS leaves a "._" companion beside each file that it copies.
        if fnmatch.fnmatchcase(name, pattern.replace("[^", "[!")) and not name.startswith("._")
    ]


def read_names(path: str) -> list[str]:
    """A name on each line that is not blank."""
    try:
        text = access.read_whole(path).decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise ValueError(f"{access.shown(path)} is not UTF-8 text; save it as UTF-8") from None
    # A name's UTF-8 bytes go to the file system as they are, whatever the locale.
    return [os.fsdecode(name) for line in text.encode().splitlines() if (name := line.strip())]
