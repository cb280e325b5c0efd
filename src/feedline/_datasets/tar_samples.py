"""A tar's members as samples, and their index files. Members with one key make a sample."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from feedline._datasets import index_files, opening, tar, tar_columns, tar_headers
from feedline._datasets.index_files import quoted
from feedline._datasets.tar import Member
from feedline._datasets.tar_columns import OFFSET, Columns
from feedline._io import access

Sample = list[Member]
Listing = Columns | list[Sample]
"""The members on each line of an index, or all those of a scan as one group."""

_HIDDEN_FOLDER = re.compile(r"(?:^|/)(?:\.(?!\.?/)[^/]*|__MACOSX)/")
_DIGIT = re.compile(r"\d")
_MOST_EXTENSIONS = 32

_LINE_END = re.compile(r"\r\n?|\n")
_FIRST_LINE = re.compile(r"(v1\.[12])\s+(\d{1,18})")
_UP_TO_THE_LAST_SPACE = re.compile(r".*\s[^.]*\.(?=.)")
_NUMBERS = r"\s+(\d{1,18})\s+(\d{1,18})"
# A name may hold spaces, so it runs up to its own extension and the next member's numbers.
_MEMBERS = {
    "v1.1": re.compile(rf"(\S+){_NUMBERS}()(?:\s+|$)"),
    "v1.2": re.compile(rf"(\S+){_NUMBERS}\s(.*?\1|\S+)(?:\s+(?=\S+\s+\d+\s+\d+\s)|$)"),
}


class Cut(NamedTuple):
    """A name, parted at one of its dots."""

    key: str
    extension: str


def shared_folder(members: Iterable[Member]) -> str:
    """The deepest folder that holds them all. It was packed on purpose, even if it is hidden."""
    shared = os.path.commonprefix([member.name for member in members])  # noqa: RUF071
    return shared[: shared.rfind("/") + 1]


def in_hidden_folder(member: Member, root: str) -> bool:
    return _HIDDEN_FOLDER.search(member.name.removeprefix(root)) is not None


def visible(groups: list[Sample]) -> list[Sample]:
    """The groups without what lies in `__MACOSX` and in folders that start with a dot."""
    if not _HIDDEN_FOLDER.search("/".join([x.name for group in groups for x in group])):
        return groups
    root = shared_folder(member for group in groups for member in group)
    kept = ([x for x in group if not in_hidden_folder(x, root)] for group in groups)
    return [group for group in kept if group]


def grouped(members: Sequence[Member], splits_repeats: bool = True) -> list[Sample]:
    """Members with one key make a sample even if they lie apart, as `tar` leaves them.

    A name that comes again starts a new sample: always, or only after another key. If a key has
    every extension equally often, the first of each go together, then the second, and so on.
    """
    cuts = [(member.key, member.extension) for member in members]
    usual: dict[str, int] = {}
    uneven = {key for (key, _), n in Counter(cuts).items() if usual.setdefault(key, n) != n}
    samples: list[Sample] = []
    by_key: dict[str, list[Sample]] = defaultdict(list)
    next_turns: dict[tuple[str, str], int] = {}
    previous = None
    for member, cut in zip(members, cuts, strict=True):
        key = cut[0]
        own, turn = by_key[key], next_turns.get(cut, 0)
        if key in uneven or not splits_repeats:
            starts_anew = turn == len(own) and (splits_repeats or key != previous)
            turn = len(own) if starts_anew else len(own) - 1
        if turn == len(own):
            own.append([])
            samples.append(own[turn])
        own[turn].append(member)
        next_turns[cut], previous = turn + 1, key
    return samples


def are_distinct(groups: list[Sample]) -> bool:
    """Whether no name comes twice, and no group starts with the key of another."""
    names = [member.name for group in groups for member in group]
    return len(set(names)) == len(names) and len({x[0].key for x in groups}) == len(groups)


def has_one_key(group: Sample) -> bool:
    return len({member.key for member in group}) == 1


class DottedKeys:
    """Where the keys end in names with several dots, going by the extensions that are read."""

    def __init__(self, members: Sequence[Member], is_wanted: Callable[[str], object]) -> None:
        self._cuts = {x.name: _cuts(x) for x in members if x.name and "." in x.extension}
        self._asked = {
            name: cut
            for name, cuts in self._cuts.items()
            if (cut := next((x for x in cuts if is_wanted(x.extension)), None))
        }
        self._keys = {cut.key for cut in self._asked.values()}
        if self._keys:
            self._keys |= {member.key for member in members if is_wanted(member.extension)}

    def longest(self) -> dict[str, str]:
        """The extension of each name whose key has a dot, if every asked-for ending ends a key."""
        found = {name: self._first_keyed(cuts[::-1]) for name, cuts in self._cuts.items()}
        return self._moved(found | self._asked)

    def likeliest(self) -> dict[str, str]:
        """The same, but "a.seg.png" stays a part of "a", and so does any other "seg.png"."""
        parts = {outer.extension for _, outer, _ in self._nested()}
        # A word that several keys have before their ending names a part. A number does not.
        endings = Counter(cuts[0].extension for cuts in self._cuts.values())
        parts |= {x for x, n in endings.items() if n > 1 and not _DIGIT.search(_inner(x))}
        doubtful = {
            asked.key
            for name, asked in self._asked.items()
            if any(x.extension in parts and len(x.key) < len(asked.key) for x in self._cuts[name])
        }
        found = {
            name: self._first_keyed(x for x in cuts if x.key not in doubtful)
            for name, cuts in self._cuts.items()
        }
        return self._moved(found)

    def nested_samples(self) -> Iterable[dict[str, str]]:
        """Names with their extensions, for each would-be key that only lengthens another."""
        samples: dict[str, dict[str, str]] = defaultdict(dict)
        for name, _, asked in self._nested():
            samples[asked.key][name] = asked.extension
        return samples.values()

    def _nested(self) -> Iterable[tuple[str, Cut, Cut]]:
        for name, asked in self._asked.items():
            outer = self._first_keyed(self._cuts[name])
            if outer and outer != asked:
                yield name, outer, asked

    def _first_keyed(self, cuts: Iterable[Cut]) -> Cut | None:
        return next((cut for cut in cuts if cut.key in self._keys), None)

    def _moved(self, found: dict[str, Cut | None]) -> dict[str, str]:
        return {name: x.extension for name, x in found.items() if x and x != self._cuts[name][0]}


def with_extensions(group: Sample, extensions: dict[str, str]) -> Sample:
    return [x._replace(extension=extensions.get(x.name, x.extension)) for x in group]


def every_extension(members: Sequence[Member]) -> list[str]:
    """Extensions that read all the members with `dotted_keys`, in the order of their first use."""
    whole = list(dict.fromkeys(member.extension for member in members))
    if len(whole) <= _MOST_EXTENSIONS:
        return whole
    return list(dict.fromkeys(x.rpartition(".")[2] or x for x in whole))  # the rest is of the keys


def _cuts(member: Member) -> list[Cut]:
    """From the first dot to the last."""
    cuts, extension = [], member.extension
    while extension:
        cuts.append(Cut(member.name.removesuffix(extension), extension))
        extension = extension.partition(".")[2]
    return cuts


def _inner(extension: str) -> str:
    return extension.rpartition(".")[0]


def groups_of(listing: Listing) -> list[Sample]:
    return listing.groups() if isinstance(listing, Columns) else listing


def scan(path: str, compressed: set[str], follows_symlinks: bool = True) -> Listing:
    with opening.for_scanning(path, tar.is_tar, compressed) as file:
        return tar_headers.scan(file) or [tar.scan(file, path, follows_symlinks)]


def visible_members(path: str) -> list[Member]:
    return [member for group in visible(groups_of(scan(path, set()))) for member in group]


def read_index(index: str, path: str, compressed: set[str]) -> tuple[Listing, bool]:
    """What an index lists, and whether those are only the tar's first members."""
    content = access.read_whole(index)
    columns = tar_columns.of_index(content)
    samples = [] if columns else _parse_index(index, index_files.text_of(content))
    with opening.for_probing(path) as file:
        if is_compressed := opening.is_compressed(file, tar.is_tar):
            compressed.add(path)
            if columns and _are_after_headers(columns):
                return columns, False
        elif columns and tar_headers.surely_fits(file, columns):
            return columns, False
        listed = [member for sample in groups_of(columns or samples) for member in sample]
        reason = _compressed_misfit(listed, path) if is_compressed else _misfit(listed, file, path)
        if reason:
            raise index_files.mismatch(index, path, reason)
        stops_early = bool(listed) and not is_compressed and _stops_early(listed, file, path)
    shown = ([x for x in sample if not tar.is_hidden(x.name)] for sample in samples)
    return columns or [sample for sample in shown if sample], stops_early


def _parse_index(index: str, text: str) -> list[Sample]:
    first, *lines = _LINE_END.split(text)
    if not (head := _FIRST_LINE.fullmatch(first.strip())):
        raise index_files.bad_line(index, 1, first, "'v1.2' and the number of samples")
    samples = []
    for number, line in enumerate(lines, 2):
        if (sample := _parse(line.strip(), head[1])) is None:
            raise index_files.bad_line(index, number, line, "a list of members")
        if sample:
            samples.append(sample)
    if len(samples) != int(head[2]):
        problem = f"lists {len(samples)} samples, but its first line claims {head[2]}"
        raise ValueError(f"the index {quoted(index)} {problem}")
    return samples


def format_index(path: str) -> tuple[bytes, int]:
    """The index file's content, and the number of samples."""
    members = [_without_spaces(x) for x in visible_members(path)]
    tar.require_contents(members, path)
    samples = grouped(members)
    lines = [f"v1.2 {len(samples)}"]
    for sample in samples:
        lines.append(" ".join(str(field) for member in sample for field in member))
        if _parse(lines[-1].strip(), "v1.2") != sample or _LINE_END.search(lines[-1]):
            problem = "the index format can't hold this name; read the tar without an index"
            raise ValueError(f"{quoted(path)}, member {sample[0].name!r}: {problem}")
    # A line is a name up to its first dot. Readers part it further if the keys have dots.
    wanted = set(every_extension(members))
    if dotted := DottedKeys(members, wanted.__contains__).longest():
        samples = grouped(with_extensions(members, dotted))
    return "\n".join([*lines, ""]).encode(errors="surrogateescape"), len(samples)


def _without_spaces(member: Member) -> Member:
    """The format has no room for a space in an extension, so that is a part of the key."""
    return member._replace(extension=_UP_TO_THE_LAST_SPACE.sub("", member.extension))


def _parse(line: str, version: str) -> list[Member] | None:
    sample, place = [], 0
    while place < len(line):
        if not (found := _MEMBERS[version].match(line, place)):
            return None
        sample.append(Member(found[1], int(found[2]), int(found[3]), found[4]))
        place = found.end()
    return sample


def _misfit(listed: list[Member], file: BinaryIO, path: str) -> str | None:
    """Compare both ends of the tar with the index. The rest is compared as it is read."""
    first = next(tar.files(file, path), None)
    if not listed:
        return "it lists no samples" if first else None
    file_size = file.seek(0, os.SEEK_END)
    for member in listed:
        if member.offset + member.size > file_size:
            return f"the file is cut at byte {file_size}, before the end of {_named(member)}"
        if reason := _misplaced(member):
            return reason
    last = max(listed, key=lambda member: member.offset)
    file.seek(last.offset - tar.HEADER)
    return None if tar.is_tar(file.read(tar.HEADER)) else f"no header precedes {_named(last)}"


def _compressed_misfit(listed: list[Member], path: str) -> str | None:
    """What shows without decompressing a tar that has samples."""
    if not listed and visible_members(path):
        return "it lists no samples"
    return next(filter(None, map(_misplaced, listed)), None)


def _misplaced(member: Member) -> str | None:
    is_after_a_header = member.offset and not member.offset % tar.HEADER
    return None if is_after_a_header else f"no header can precede {_named(member)}"


def _are_after_headers(columns: Columns) -> bool:
    offsets = columns.rows[:, OFFSET]
    return bool(offsets.all()) and not (offsets % tar.HEADER).any()


def _stops_early(listed: list[Member], file: BinaryIO, path: str) -> bool:
    root, offsets = shared_folder(listed), [member.offset for member in listed]

    def from_byte(start: int) -> Iterator[int]:
        members = tar.files(file, path, start)
        return (x.offset for x in members if not in_hidden_folder(x, root))

    last = max(offsets)
    return next(from_byte(0), 0) in offsets and any(x > last for x in from_byte(last - tar.HEADER))


def _named(member: Member) -> str:
    return f"the member {member.name or member.extension!r} at byte {member.offset}"
