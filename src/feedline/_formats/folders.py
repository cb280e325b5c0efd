"""The files in a tree of folders, labelled by the class folder that they lie in."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from feedline._formats import access

_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
FILE_FILTERS = tuple(f"*.{extension}" for extension in _EXTENSIONS.split())

_DECODABLE_BUT_UNLISTED = (".avif", ".gif", ".j2k", ".jfif", ".mp3", ".opus")
_MACOS_COMPANION = "._"
_REQUESTS_AT_ONCE = 16


class Spellings(NamedTuple):
    """How messages write the options, which the reader and the command name differently."""

    recursive: str
    file_filters: str


class Classes(NamedTuple):
    names: list[str]
    labels: list[int]
    warnings: list[str]


class _Found(NamedTuple):
    names: list[str]
    unlisted_kinds: set[str]
    nested: str | None = None
    """One of the files that only a recursive search takes."""


def list_classes(
    root: str,
    file_filters: Sequence[str] | None,
    folder_filters: Sequence[str],
    case_sensitive: bool,
    recursive: bool,
    spellings: Spellings,
) -> Classes:
    """The files in the root's folders, each labelled by its folder's rank.

    Names sort by their bytes, so the order is the same in every locale. A recursive search also
    takes the files below those folders, and the root's own files as a last class.
    """
    wanted_file = _matcher(file_filters or FILE_FILTERS, case_sensitive)
    wanted_folder = _matcher(folder_filters, case_sensitive)

    def pick(folder: str, files: list[str]) -> _Found:
        names, kinds = [], set()
        for name in files:
            if wanted_file(name):
                names.append(folder + name)
            elif not file_filters and name.lower().endswith(_DECODABLE_BUT_UNLISTED):
                kinds.add(name[name.rindex(".") :].lower())
        return _Found(names, kinds)

    def search(folder: str) -> _Found:
        levels = (pick(*level) for level in walk(root, f"{folder}/"))
        if recursive:
            return _together(list(levels))
        found = next(levels, _Found([], set()))
        with contextlib.suppress(OSError):  # nothing below this level was asked for
            return found._replace(nested=next((x.names[0] for x in levels if x.names), None))
        return found

    folders, files = _entries(root)
    folders = list(filter(wanted_folder, folders))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        classes = list(
            pool.map(search, folders) if access.is_remote(root) else map(search, folders)
        )
    # The root's own files are in a folder without a name, which only "*" matches.
    loose = pick("", files if wanted_folder("") else [])
    skipped = next((each.nested for each in classes if each.nested), None)
    warnings = []
    if not recursive:
        skipped = skipped or next(iter(loose.names), None)
    elif not loose.names:
        classes.append(loose)
    elif any(each.names for each in classes):
        warnings.append(
            f"files in {root!r} that are in no class folder, such as {loose.names[0]!r}, "
            f"get the label {len(classes)}"
        )
        classes.append(loose)
    else:
        classes = [_together([loose, *classes])]

    names, kinds, _ = _together(classes)
    if skipped:
        warnings.append(
            f"files that are not directly in a class folder of {root!r}, such as {skipped!r}, "
            f"are left out; {spellings.recursive} takes them"
        )
    if kinds:
        warnings.append(
            f"{', '.join(sorted(kinds))} files in {root!r} are left out; "
            f"add them to {spellings.file_filters}"
        )
    if not names:
        problem = f"no folder in {root!r} holds a file that matches {spellings.file_filters}"
        raise ValueError("; ".join([problem, *warnings]))
    labels = [label for label, each in enumerate(classes) for _ in each.names]
    return Classes(names, labels, warnings)


def walk(
    root: str, start: str = "", enters: Callable[[str], object] = bool
) -> Iterator[tuple[str, list[str]]]:
    """`start` and each folder below it, as a prefix of names under the root, with its files.

    A folder comes before those in it. Links are followed, but to no folder twice, and never back
    to the root or above it. `enters` picks the folders by name.
    """
    remote = access.is_remote(root)
    base = root.removesuffix("/") + "/" if remote else os.path.join(root, "")
    real_root = "" if remote else os.path.join(os.path.realpath(root), "")
    visited, pending = set(), [start]
    while pending:
        folder = pending.pop()
        if not remote:
            real = os.path.join(os.path.realpath(base + folder), "")
            if real in visited or (folder and real_root.startswith(real)):
                continue
            visited.add(real)
        folders, files = _entries(base + folder[:-1] if folder else root)
        yield folder, files
        pending += [f"{folder}{name}/" for name in reversed(folders) if enters(name)]


def _entries(path: str) -> tuple[list[str], list[str]]:
    folders, files = access.list_folder(path)
    files = [name for name in files if not name.startswith(_MACOS_COMPANION)]
    return sorted(folders, key=os.fsencode), sorted(files, key=os.fsencode)


def _together(parts: Sequence[_Found]) -> _Found:
    names = [name for part in parts for name in part.names]
    return _Found(names, {kind for part in parts for kind in part.unlisted_kinds})


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    flags = 0 if case_sensitive else re.IGNORECASE
    # Shells negate a set with "^" as well as with "!".
    expressions = (fnmatch.translate(pattern.replace("[^", "[!")) for pattern in patterns)
    return re.compile("|".join(expressions), flags).match
