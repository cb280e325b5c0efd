"""What a TFRecord's features are declared to be."""

import json
import math
import operator
import reprlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from feedline._formats.containers import examples
from feedline._ir.element_type import DataType
from feedline._ir.errors import ArgumentError
from feedline._operators.schema import Argument

INT64, STRING, FLOAT32 = range(3)
_KINDS = {INT64: examples.INTEGERS, STRING: examples.STRINGS, FLOAT32: examples.FLOATS}
_ELEMENTS = {INT64: DataType.INT64, STRING: DataType.UINT8, FLOAT32: DataType.FLOAT}
_MOST_VALUES = 1 << 31  # a protobuf message has no more bytes


@dataclass(frozen=True)
class Feature:
    """Made by `FixedLenFeature` and `VarLenFeature`."""

    is_fixed: bool
    shape: tuple[int, ...]
    """Without the first axis, if that varies."""
    dtype: int
    default: tuple[float, ...] | None
    """The values or bytes for a record that lacks a fixed feature."""

    @classmethod
    def declared(cls, is_fixed: bool, shape: Any, dtype: Any, default: Any) -> "Feature":
        if not isinstance(dtype, int) or dtype not in _KINDS:
            raise ArgumentError(f"a feature is tfrecord.int64, string or float32, not {dtype!r}")
        try:
            extents = tuple(map(operator.index, shape))
        except TypeError:
            raise ArgumentError(f"a feature's shape is a list of sizes, not {shape!r}") from None
        if min(extents, default=1) < (0 if is_fixed else 1) or math.prod(extents) > _MOST_VALUES:
            raise ArgumentError(f"a feature can't have the shape {list(extents)}")
        if dtype == STRING and not (is_fixed and math.prod(extents) == 1):
            raise ArgumentError("a feature can be only one string: FixedLenFeature([], string, '')")
        values = _default(default, dtype, math.prod(extents)) if is_fixed else None
        return cls(is_fixed, extents, dtype, values)

    @property
    def kind(self) -> int:
        return _KINDS[self.dtype]

    @property
    def element(self) -> DataType:
        return _ELEMENTS[self.dtype]

    def __str__(self) -> str:
        extents = [*["?"] * (not self.is_fixed), *map(str, self.shape)]
        return f"{examples.KIND_NAMES[self.kind]}[{','.join(extents)}]"


class FeaturesArgument(Argument):
    """A node keeps each named feature as a line of JSON, which is hashable and can be stored."""

    @property
    def expected(self) -> str:
        return "a dict of names and `tfrecord` features"

    def convert(self, value: Any) -> tuple[str, ...]:
        try:
            named = value if isinstance(value, Mapping) else dict(map(parse_feature, value))
            if named and all(isinstance(x, str) and isinstance(named[x], Feature) for x in named):
                return tuple(json.dumps([name, *astuple(each)]) for name, each in named.items())
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{self.name!r} must be {self.expected}, not {reprlib.repr(value)}")


def parse_feature(line: str) -> tuple[str, Feature]:
    name, is_fixed, shape, dtype, default = json.loads(line)
    if dtype == STRING and default is not None:
        default = bytes(default)
    return name, Feature.declared(bool(is_fixed), shape, dtype, default)


def _default(value: Any, dtype: int, count: int) -> tuple[float, ...] | None:
    if value is None:
        return None
    if dtype == STRING and isinstance(value, str | bytes):
        return tuple(value.encode() if isinstance(value, str) else value)
    values = np.ravel(value)
    if dtype != STRING and values.dtype.kind in "biuf" and len(values) in (1, count):
        with np.errstate(invalid="ignore", over="ignore"):
            converted = values.astype(_ELEMENTS[dtype].numpy)
        if dtype == FLOAT32 or np.array_equal(converted, values):
            return tuple(converted.tolist())
    kind = examples.KIND_NAMES[_KINDS[dtype]]
    raise ArgumentError(f"the default {reprlib.repr(value)} does not suit this {kind} feature")
