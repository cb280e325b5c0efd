"""The features of a `tf.train.Example`, or the context of a `SequenceExample`."""

import numpy as np

from feedline._formats.containers import protobuf
from feedline._formats.containers.protobuf import FIXED32, MALFORMED, SIZED, VARINT, field_at
from feedline._native.jit import Bytes, Int64s, Int64Table, kernel, routine
from feedline._native.memory import array_at

ABSENT, STRINGS, FLOATS, INTEGERS = range(4)  # the field numbers in a Feature
KIND_NAMES = {STRINGS: "string", FLOATS: "float32", INTEGERS: "int64"}
KIND, COUNT, START, SIZE = range(4)
"""What is found of each feature. The bytes are those of a list of numbers, or of one string."""
COLUMNS = 4
_FEATURES = _ENTRIES = _KEY = _VALUES = 1
_FEATURE = 2


@routine
def _name_number(key: Bytes, names: Bytes, name_ends: Int64s) -> int:
    start = 0
    for number in range(len(name_ends)):
        if name_ends[number] - start == len(key):
            same = 0
            while same < len(key) and key[same] == names[start + same]:
                same += 1
            if same == len(key):
                return number
        start = name_ends[number]
    return -1


@routine
def _describe(record: Bytes, place: int, stop: int, found: Int64s) -> bool:
    """Fill in what a Feature holds."""
    found[:] = 0
    while place < stop:
        kind, wire, start, place = field_at(record, place, stop)
        if not STRINGS <= kind <= INTEGERS or wire != SIZED:
            return False
        count, first, end = 0, start, place
        if kind == STRINGS:
            end = start
            while end < place:
                number, wire, first, end = field_at(record, end, place)
                if number != _VALUES or wire != SIZED:
                    return False
                count += 1
        else:
            wire = FIXED32 if kind == FLOATS else VARINT
            count = protobuf.repeated_numbers(record[start:place], _VALUES, wire, record[:0])
        if count == MALFORMED:
            return False
        found[KIND], found[COUNT], found[START], found[SIZE] = kind, count, first, end - first
    return True


@routine
def _match_entry(
    record: Bytes, place: int, stop: int, names: Bytes, name_ends: Int64s, found: Int64s
) -> bool:
    wanted, feature_start, feature_end = -1, 0, 0
    while place < stop:
        number, wire, start, place = field_at(record, place, stop)
        if number == MALFORMED or wire != SIZED:
            return False
        if number == _KEY:
            wanted = _name_number(record[start:place], names, name_ends)
        elif number == _FEATURE:
            feature_start, feature_end = start, place
    if wanted < 0:
        return True
    row = found[wanted * COLUMNS : (wanted + 1) * COLUMNS]
    return _describe(record, feature_start, feature_end, row)


@routine
def locate_features(
    record: Bytes, place: int, stop: int, names: Bytes, name_ends: Int64s, found: Int64s
) -> bool:
    """Fill in COLUMNS numbers for each name. False if these bytes are no Example."""
    while place < stop:
        number, wire, entry, place = field_at(record, place, stop)
        if number == MALFORMED or wire != SIZED:
            return False
        while number == _FEATURES and entry < place:
            inner, wire, start, entry = field_at(record, entry, place)
            if inner != _ENTRIES or wire != SIZED:
                return False
            if not _match_entry(record, start, entry, names, name_ends, found):
                return False
    return True


@kernel()
def copy_numbers(addresses: Int64s, found: Int64Table, offsets: Int64s, out: Bytes) -> None:
    """One located feature of each record, to its offset in `out`."""
    for slot in range(len(addresses)):
        values = array_at(addresses[slot] + found[slot, START], found[slot, SIZE], np.uint8)
        wire = FIXED32 if found[slot, KIND] == FLOATS else VARINT
        protobuf.repeated_numbers(values, _VALUES, wire, out[offsets[slot] :])


def list_features(example: np.ndarray) -> dict[str, tuple[str, int]]:
    """Each feature's type and number of values, by name."""
    listed = {}
    for features in protobuf.sized_fields(example, _FEATURES):
        for entry in protobuf.sized_fields(features, _ENTRIES):
            name = b"".join(map(bytes, protobuf.sized_fields(entry, _KEY))).decode(errors="replace")
            for feature in protobuf.sized_fields(entry, _FEATURE):
                for kind, type_name in KIND_NAMES.items():
                    for values in protobuf.sized_fields(feature, kind):
                        listed[name] = type_name, _count(values, kind)
    return listed


def _count(values: np.ndarray, kind: int) -> int:
    if kind == STRINGS:
        return sum(1 for _ in protobuf.sized_fields(values, _VALUES))
    return len(protobuf.numbers(values, _VALUES, np.float32 if kind == FLOATS else np.int64))
