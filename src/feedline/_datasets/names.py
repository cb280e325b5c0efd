"""Files as people name them: `train-{0000..1023}.tar`, `*.parquet`, or a folder of shards."""

import fnmatch
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from feedline._datasets.folders import is_hidden, walk
from feedline._datasets.lists import is_file, joined, stands_alone
from feedline._io import access
from feedline._native.deferred import deferred

braceexpand = deferred("braceexpand")

MOST_NAMES = 10_000_000  # from the braces of one name
_MOST_PROBED = 16  # URLs, of which each costs a request to tell a folder from a file
_BRACES = r"\{[^{}\n]*(,|\.\.)[^{}\n]*\}"
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_WILDCARD = re.compile(r"[*?\[]")
_PATTERN = re.compile(rf"{_WILDCARD.pattern}|{_BRACES}")
# A sample such as "a[1].jpg" that is missing must not stand for "a1.jpg".
_SAMPLE_PATTERN = re.compile(rf"\*|{_BRACES}")
_QUERY = re.compile(r"(?i)(https?://[^?]*|.*://.*(?=\?versionId=))(\?.*)", re.DOTALL)
_COMPANIONS = (".idx", ".index", ".crc", ".lock", ".incomplete", ".metadata")
_SPLIT = re.compile(
    r"(?i)(?<![a-z])(train|val|test|dev|eval|holdout)(?:ing|id|idation|uation)?(?:set)?(?![a-z])"
)
_BY_PRODUCT = re.compile(r"(^|/)cache-\w+\.arrow$")  # what `datasets` leaves beside its data


def shard_files(names: Sequence[str], endings: Sequence[str] = ()) -> list[str]:
    """The files that the names stand for. A folder gives those that match one of `endings`."""
    found, probes = [], len(names) <= _MOST_PROBED
    for name in names:
        if _is_pattern(name, _PATTERN):
            found += _expanded(name, takes_folders=not endings)
        elif endings and is_folder(name, probes):
            found += _in_folder(name, endings)
        else:
            found.append(name)
    return found


def may_be_several(names: Sequence[str]) -> bool:
    """Whether the number of files is known only once they are looked up."""
    return any(_PATTERN.search(x) or access.is_remote(x) or os.path.isdir(x) for x in names)


def sample_files(root: str, names: Sequence[str]) -> tuple[Sequence[str], np.ndarray | None]:
    """The same for files that are samples, and the given name behind each if any was a pattern."""
    text = "\n".join(names)
    if "*" not in text and "{" not in text:
        return names, None
    found, counts, prefix = list[str](), [], joined(root, "") if root else ""
    for name in names:
        matches = [name]
        if _SAMPLE_PATTERN.search(name) and _is_pattern(joined(root, name), _SAMPLE_PATTERN):
            start = "" if stands_alone(name) else prefix
            matches = [x.removeprefix(start) for x in _expanded(name, start)]
        found += matches
        counts.append(len(matches))
    return found, np.arange(len(names)).repeat(counts)


def is_folder(name: str, probes: bool = True) -> bool:
    if not access.is_remote(name):
        return os.path.isdir(name)
    if name.endswith("/"):
        return True
    if not probes or _QUERY.fullmatch(name):
        return False
    try:
        return not is_file(name) and any(access.list_folder(name))
    except OSError as error:
        if not access.blames_the_file(error):
            raise
        return False


def _is_pattern(name: str, signs: re.Pattern[str]) -> bool:
    """A file that has just this name comes first."""
    if not signs.search(_without_query(name)[0].partition("://")[2].partition("/")[2] or name):
        return False
    return not (is_file(name) if access.is_remote(name) else os.path.lexists(name))


def _without_query(name: str) -> tuple[str, str]:
    parts = _QUERY.fullmatch(name)
    return (parts[1], parts[2]) if parts else (name, "")


def _expanded(name: str, start: str = "", takes_folders: bool = False) -> list[str]:
    """Braces keep their order, and the matches of wildcards are sorted."""
    pattern, query = _without_query(name)
    found = []
    for each in _braces_of(pattern):
        matches = sorted(set(_matches(start, each, takes_folders)), key=os.fsencode)
        if not matches:
            raise ValueError(f"no file matches {access.shown(start + each)!r}")
        found += [match + query for match in matches]
    return found


def _braces_of(pattern: str) -> list[str]:
    if not re.search(_BRACES, pattern):
        return [pattern]
    lengths = [abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern)]
    if functools.reduce(int.__mul__, lengths, 1) <= MOST_NAMES:
        names = list(itertools.islice(braceexpand.braceexpand(pattern, False), MOST_NAMES + 1))
        if len(names) <= MOST_NAMES:
            return names
    raise ValueError(f"{access.shown(pattern)!r} is past the limit of {MOST_NAMES:,} names")


def _matches(start: str, pattern: str, takes_folders: bool) -> Iterator[str]:
    """`start` is empty or ends in a slash, and is no pattern. `**` stands for any folders."""
    pattern = pattern.replace(os.sep, "/")
    host = re.match(r"[^/]*://[^/]*", pattern)
    wildcard = _WILDCARD.search(pattern, host.end() if host else 0)
    if wildcard is None:
        yield start + pattern
        return
    cut = pattern.rfind("/", 0, wildcard.start()) + 1
    yield from _below(start + pattern[:cut], pattern[cut:].split("/"), takes_folders)


def _below(folder: str, parts: Sequence[str], takes_folders: bool) -> Iterator[str]:
    part, *rest = parts
    try:
        if part == "**":
            for below, _ in walk(folder or "."):
                yield from _below(folder + below, rest or ["*"], takes_folders)
            return
        folders, files = access.list_folder(folder or ".")
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in folders if rest else files + folders * takes_folders:
        is_unasked = is_hidden(name) and not part.startswith(".")
        is_unasked |= name.endswith(_COMPANIONS) and not any(x[1:] in part for x in _COMPANIONS)
        if name == part or (fnmatch.fnmatchcase(name, part) and not is_unasked):
            yield from _below(f"{folder}{name}/", rest, takes_folders) if rest else [folder + name]


def _in_folder(root: str, endings: Sequence[str]) -> list[str]:
    """At any depth. To take two splits for one dataset would train on the test set."""
    names = [below + name for below, files in walk(root) for name in files]
    names = [x for x in names if x.endswith(_COMPANIONS) == endings[0].endswith(_COMPANIONS)]
    kinds = {}
    for name in sorted((x for x in names if not _BY_PRODUCT.search(x)), key=os.fsencode):
        own = name.rpartition("/")[2].lower()
        if kind := next((x for x in endings if fnmatch.fnmatchcase(own, x)), None):
            kinds[name] = kind
    names, place = list(kinds), repr(access.shown(root))
    if not names:
        raise ValueError(f"no file in the folder {place} is named like {', '.join(endings)}")
    if other := next((x for x in names if kinds[x] != kinds[names[0]]), None):
        raise ValueError(
            f"the folder {place} holds several formats, as {names[0]!r} and {other!r}, which may "
            f"have the same samples; name the files by a pattern such as {kinds[other]!r}"
        )
    splits = {["train", *_SPLIT.findall(x)][-1].lower(): x for x in reversed(names)}
    if len(splits) > 1:
        first, second = list(splits.values())[:2]
        raise ValueError(
            f"the folder {place} holds several splits, as {first!r} and {second!r}; name one by "
            "its folder, or by a pattern such as 'train-*'"
        )
    return [joined(root, name) for name in names]
