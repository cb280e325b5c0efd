"""Operator arguments: how they are declared, and how a user's value is checked."""

import enum
import math
import numbers
import operator
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import numpy as np

from feedline._ir.errors import suggest
from feedline._ir.tensor_type import DataType


class _Numbered(enum.Enum):
    def __int__(self) -> int:
        return self.value


class ImageType(_Numbered):
    """The colour space of a decoded image."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class Interpolation(_Numbered):
    """The filter that resamples an image."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5


_Kind = TypeVar("_Kind")
_PER_SAMPLE = "per sample"

PerSample = Annotated[_Kind, _PER_SAMPLE]
"""Marks an argument that another node may give, sample by sample."""
Floats = tuple[float, ...]
Ints = tuple[int, ...]
Strings = tuple[str, ...]

REQUIRED: Any = object()

# The hints that are not True or False.
_HINTS: dict[type, str] = {
    int: """
        additional_decode_surfaces bytes_per_sample_hint cache_threshold
        device_memory_padding device_memory_padding_jpeg2k host_memory_padding
        host_memory_padding_jpeg2k hybrid_huffman_threshold initial_fill minibatch_size n_channels
        preallocate_height_hint preallocate_width_hint prefetch_queue_depth reset_interval seed
        temp_buffer_hint tensor_init_bytes
    """,
    float: "hw_decoder_load",
    str: "cache_type",
    ImageType: "image_type",
}


@dataclass(frozen=True)
class Argument:
    default: Any
    doc: str
    choices: tuple[Any, ...] = ()
    minimum: float | None = None
    name: str = ""
    kind: Any = None
    is_list: bool = False
    per_sample: bool = False

    def typed(self, name: str, annotation: Any) -> "Argument":
        """This argument with what the class attribute's name and annotation say."""
        per_sample = _PER_SAMPLE in getattr(annotation, "__metadata__", ())
        kind = annotation.__origin__ if per_sample else annotation
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        is_list = typing.get_origin(kind) is tuple
        kind = typing.get_args(kind)[0] if is_list else kind
        return replace(self, name=name, kind=kind, is_list=is_list, per_sample=per_sample)

    @property
    def expected(self) -> str:
        one = _KIND_NAMES.get(self.kind) or f"a {getattr(self.kind, '__name__', 'value')}"
        return f"{one} or a list of them" if self.is_list else one

    def convert(self, value: Any) -> Any:
        """The value in its canonical form, or a ValueError that names the argument."""
        if self.kind in (Any, np.ndarray):
            return value
        read = _READERS.get(self.kind) or self._read_member
        try:
            items: tuple[Any, ...] = tuple(map(read, _listed(value)))
            if not self.is_list and len(items) != 1:
                raise TypeError
        except (TypeError, ValueError, OverflowError):
            given = reprlib.repr(value)
            raise ValueError(f"{self.name!r} must be {self.expected}, not {given}") from None
        if not self.is_list and items[0] is DataType.NO_TYPE:
            if self.default is not None:
                raise ValueError(f"{self.name!r} must be a type that data can have, not NO_TYPE")
            return None
        if self.choices and items[0] not in self.choices:
            names = [str(getattr(choice, "name", choice)) for choice in self.choices]
            given = str(getattr(items[0], "name", items[0]))
            problem = f"{self.name!r} must be one of {', '.join(names)}, not {given!r}."
            raise ValueError(problem + suggest(given, names))
        if self.minimum is not None and min(items, default=self.minimum) < self.minimum:
            raise ValueError(f"{self.name!r} must be at least {self.minimum}, not {min(items)}")
        return items if self.is_list else items[0]

    def convert_sample(self, array: np.ndarray) -> Any:
        """The same for one sample of another node. It runs for every sample, so it is direct."""
        values = array.ravel().tolist()
        if array.dtype.kind == "f" and not all(map(math.isfinite, values)):
            raise ValueError(f"{self.name!r} must be finite")
        fits = values and (self.is_list or len(values) == 1) and type(values[0]) is self.kind
        if fits and not self.choices and (self.minimum is None or min(values) >= self.minimum):
            return tuple(values) if self.is_list else values[0]
        return self.convert(array)

    def _read_member(self, value: Any) -> enum.Enum:
        return value if isinstance(value, self.kind) else self.kind(operator.index(value))


def argument(
    default: Any, doc: str, *, choices: Iterable[Any] = (), minimum: float | None = None
) -> Any:
    """Declare an argument as an annotated attribute of an operator's class."""
    return Argument(default, doc, tuple(choices), minimum)


def check_hint(name: str, value: Any) -> None:
    """A tuning hint changes no result, but a value of the wrong type shows a mistake."""
    kind = next((kind for kind, names in _HINTS.items() if name in names.split()), bool)
    Argument(None, "", name=name, kind=kind, is_list=name == "bytes_per_sample_hint").convert(value)


def _listed(value: Any) -> Iterable[Any]:
    if hasattr(value, "tolist"):
        return np.ravel(value.tolist()).tolist()
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _read_float(value: Any) -> float:
    value = value.value if isinstance(value, enum.Enum) else value  # as in a list to draw from
    if not isinstance(value, numbers.Real | np.bool_) or math.isnan(value):
        raise TypeError
    return float(value)


def _read_int(value: Any) -> int:
    if isinstance(value, enum.Enum) or _read_float(value) % 1:
        raise TypeError
    return int(value)


_READERS: dict[Any, Callable[[Any], Any]] = {
    float: _read_float,
    int: _read_int,
    bool: lambda value: bool(_read_int(value)),
    str: os.fsdecode,
}
_KIND_NAMES = {float: "a number", int: "a whole number", bool: "True or False", str: "a string"}
