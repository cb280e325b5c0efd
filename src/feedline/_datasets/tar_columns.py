"""A tar's members as a table, from which kernels make the samples.

They take only what is plain, and decline the rest: `tar_samples` has the rules and the messages.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np

from feedline._datasets.tar import Member
from feedline._native.hashing import mix
from feedline._native.jit import Bytes, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import copy_bytes, read

# A row has three places in the text, the member's extent, and its line of the index or NO_LINE.
NAME, EXTENSION, END, OFFSET, SIZE, LINE = range(6)
WIDTH = LINE + 1
NO_LINE = DECLINED = -1
EXACT, ALIKE, UNSUITED = range(3)
"""How well an extension suits an output."""

SPACE, NEWLINE, DOT, SLASH, ZERO = b" \n./0"
_MOST_DIGITS = 18
_MOST_EXTENSIONS = 63  # a sample has a bit for each
_SHORTEST_ENTRY = len("x 1 1 a.x ")
_FIRST_LINE = re.compile(rb"v1\.2 (\d{1,18})\n")
_OTHER_SPACE = re.compile(r"[^\S \n]")
_MACOSX = np.frombuffer(b"__MACOSX", np.uint8)


class Chosen(NamedTuple):
    """The members of one tar that are read. Tables have a column for each output."""

    offsets: np.ndarray
    sizes: np.ndarray
    names: bytes
    name_sizes: np.ndarray


class Columns(NamedTuple):
    text: np.ndarray
    rows: np.ndarray

    def groups(self) -> list[list[Member]]:
        """The members on each line of an index, or all those of a scan as one group."""
        text = self.text.tobytes()

        def member(name: int, extension: int, end: int, offset: int, size: int, _: int) -> Member:
            return Member(_decoded(text[extension:end]), offset, size, _decoded(text[name:end]))

        lines = itertools.groupby(self.rows.tolist(), lambda row: row[LINE])
        return [list(itertools.starmap(member, rows)) for _, rows in lines]

    def grouped(self) -> "Grouped | None":
        """None if a name comes twice, a folder is hidden, or an index's lines are not the keys."""
        count = len(self.rows)
        slots = np.zeros(2 << count.bit_length(), np.int64)
        samples, kinds, masks, examples = np.zeros((4, count), np.int64)
        kind_count = _number_extensions(self.text, self.rows, kinds, examples)
        if kind_count == DECLINED:
            return None
        sample_count = _number_samples(self.text, self.rows, kinds, slots, masks, samples)
        if sample_count == DECLINED:
            return None
        places = self.rows[examples[:kind_count], EXTENSION : END + 1].tolist()
        extensions = tuple(_decoded(self.text[start:end].tobytes()) for start, end in places)
        return Grouped(self, extensions, kinds, samples, sample_count)


class Grouped(NamedTuple):
    columns: Columns
    extensions: tuple[str, ...]
    kinds: np.ndarray
    """For each member, the number of its extension."""
    samples: np.ndarray
    """And that of its sample."""
    sample_count: int

    def chosen(self, suits: np.ndarray) -> Chosen | None:
        """From how well each extension suits each output. None if a sample lacks a member."""
        text, rows = self.columns
        picks = np.full((self.sample_count, suits.shape[1]), DECLINED, np.int64)
        if (name_bytes := _pick(rows, self.kinds, self.samples, suits, picks)) == DECLINED:
            return None
        names, found = np.empty(name_bytes, np.uint8), np.empty((3, picks.size), np.int64)
        _gather(text, rows, picks.reshape(-1), names, found)
        offsets, sizes = found[:2].reshape(2, *picks.shape)
        return Chosen(offsets, sizes, names.tobytes(), found[2])


def of_index(content: bytes) -> Columns | None:
    """None unless it lists samples, as indexers write them, with no spaces in the names."""
    if not (head := _FIRST_LINE.match(content)) or not content.endswith(b"\n"):
        return None
    if not content.isascii() and _OTHER_SPACE.search(_decoded(content)):
        return None
    text = np.frombuffer(bytearray(content), np.uint8)
    rows = np.empty((len(text) // _SHORTEST_ENTRY, WIDTH), np.int64)
    count = _parse_lines(text, head.end(), rows)
    if count <= 0 or rows[count - 1, LINE] + 1 != int(head[1]):
        return None
    return Columns(text, rows[:count])


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


@inlined
def are_equal(one: Bytes, other: Bytes) -> bool:
    if len(one) != len(other):
        return False
    place = 0
    while place < len(one) and read(one, place) == read(other, place):
        place += 1
    return place == len(one)


@routine
def extension_in(text: Bytes, start: int, end: int) -> int:
    """Where that of a name starts; at `end` if it has none or is hidden."""
    part = extension = end
    while part > start and read(text, part - 1) != SLASH:
        part -= 1
        if read(text, part) == DOT:
            extension = part + 1
    return end if extension == part + 1 else extension


@routine
def decimal_at(text: Bytes, start: int) -> tuple[int, int]:
    """A number with a space after it, or DECLINED; and the place after the space."""
    number, place = 0, start
    while place < min(len(text), start + _MOST_DIGITS) and 0 <= read(text, place) - ZERO <= 9:
        number = number * 10 + read(text, place) - ZERO
        place += 1
    is_sound = start < place < len(text) and read(text, place) == SPACE
    return number if is_sound else DECLINED, place + 1


@inlined
def _end_of_word(text: Bytes, place: int) -> int:
    while place < len(text) and read(text, place) > SPACE:
        place += 1
    return place


@kernel()
def _parse_lines(text: Bytes, place: int, rows: Int64Table) -> int:
    """Fill a row from each extension, offset, size and name. The text ends with a newline."""
    count = line = 0
    while place < len(text):
        gap = _end_of_word(text, place)
        offset, after = decimal_at(text, gap + 1)
        size, name = decimal_at(text, after)
        if gap == place or read(text, gap) != SPACE or offset == DECLINED or size == DECLINED:
            return DECLINED
        end = _end_of_word(text, name)
        extension, separator = extension_in(text, name, end), read(text, end)
        if not are_equal(text[place:gap], text[extension:end]):
            return DECLINED
        if separator != SPACE and separator != NEWLINE:
            return DECLINED
        row = rows[count]
        row[NAME], row[EXTENSION], row[END] = name, extension, end
        row[OFFSET], row[SIZE], row[LINE] = offset, size, line
        count, line, place = count + 1, line + (separator == NEWLINE), end + 1
    return count


@kernel()
def _number_extensions(text: Bytes, rows: Int64Table, kinds: Int64s, examples: Int64s) -> int:
    """Give each member its kind and each kind its first member, and count the kinds."""
    count = 0
    for member in range(len(rows)):
        extension, kind = text[rows[member, EXTENSION] : rows[member, END]], 0
        while kind < count:
            example = rows[examples[kind]]
            if are_equal(extension, text[example[EXTENSION] : example[END]]):
                break
            kind += 1
        if kind == _MOST_EXTENSIONS:
            return DECLINED
        if kind == count:
            examples[kind] = member
            count += 1
        kinds[member] = kind
    return count


@routine
def _has_hidden_folder(key: Bytes) -> bool:
    start = 0
    for place in range(len(key)):
        if read(key, place) == SLASH:
            folder, start = key[start:place], place + 1
            is_dotted = len(folder) > 0 and folder[0] == DOT
            if is_dotted and (len(folder) > 2 or folder[-1] != DOT):  # neither "." nor ".."
                return True
            if are_equal(folder, _MACOSX):
                return True
    return False


@routine
def _first_with_key(text: Bytes, rows: Int64Table, member: int, slots: Int64s) -> int:
    """By a hash table of members' numbers plus one, whose length is a power of two."""
    key, slot = text[rows[member, NAME] : rows[member, EXTENSION]], 0
    for place in range(len(key)):
        slot = slot * 257 + read(key, place)
    slot = mix(slot, 0) & (len(slots) - 1)
    while slots[slot]:
        other = slots[slot] - 1
        if are_equal(key, text[rows[other, NAME] : rows[other, EXTENSION]]):
            return other
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = member + 1
    return member


@kernel()
def _number_samples(
    text: Bytes, rows: Int64Table, kinds: Int64s, slots: Int64s, masks: Int64s, samples: Int64s
) -> int:
    """Give each member its sample, and count those. `masks` gets the kinds that each has."""
    count = 0
    for member in range(len(rows)):
        row, first = rows[member], _first_with_key(text, rows, member, slots)
        if first == member:
            if _has_hidden_folder(text[row[NAME] : row[EXTENSION]]):
                return DECLINED
            samples[member] = count
            count += 1
        sample, bit = samples[first], 1 << kinds[member]
        if masks[sample] & bit or (row[LINE] != NO_LINE and row[LINE] != sample):
            return DECLINED
        samples[member] = sample
        masks[sample] |= bit
    return count


@kernel()
def _pick(
    rows: Int64Table, kinds: Int64s, samples: Int64s, suits: Int64Table, picks: Int64Table
) -> int:
    """Each output takes the first of the members that suit it best. Returns their names' size."""
    for member in range(len(rows)):
        for port in range(picks.shape[1]):
            held = picks[samples[member], port]
            best = UNSUITED if held == DECLINED else suits[kinds[held], port]
            if suits[kinds[member], port] < best:
                picks[samples[member], port] = member
    name_bytes = 0
    for member in picks.flat:
        if member == DECLINED:
            return DECLINED
        name_bytes += rows[member, END] - rows[member, NAME]
    return name_bytes


@kernel()
def _gather(text: Bytes, rows: Int64Table, picks: Int64s, names: Bytes, found: Int64Table) -> None:
    used = 0
    for place in range(len(picks)):
        row = rows[picks[place]]
        name = text[row[NAME] : row[END]]
        copy_bytes(names[used:], name)
        found[0, place], found[1, place], found[2, place] = row[OFFSET], row[SIZE], len(name)
        used += len(name)
