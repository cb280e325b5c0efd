"""The values in a tar's members, going by their extensions."""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from feedline._codecs import npy
from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._storage.batch import Samples

_WHOLE_NUMBER = re.compile(rb"\s*[-+]?\d{1,10}\s*")
_LABELS = range(-(1 << 31), 1 << 31)
_BYTES_SHOWN = 30
_TEXT, _JSON = DataType.STRING.numpy, DataType.PYTHON_OBJECT.numpy


class Parser(NamedTuple):
    value: Callable[[np.ndarray], np.ndarray]
    """From a member's bytes, or a ValueError."""
    type: TensorType
    absent: np.ndarray | None
    """What stands for a member that a sample lacks."""

    def output_type(self, may_lack: bool) -> TensorType:
        if may_lack and self.absent is not None:
            return TensorType(self.type.dtype, PartialShape.dynamic(1), "")
        return self.type

    def batch(self, contents: Iterable[np.ndarray], present: np.ndarray) -> Samples:
        values: list[np.ndarray] = []
        try:
            for content, is_present in zip(contents, present.tolist(), strict=True):
                value = self.value(content) if is_present else self._stand_in()
                if values and (value.dtype != values[0].dtype or value.ndim != values[0].ndim):
                    raise ValueError(f"is {_kind(value)}, but the batch's first {_kind(values[0])}")
                values.append(value)
        except ValueError as error:
            raise SampleError(len(values), str(error)) from None
        is_dense = self.value is _label and present.all()
        return np.array(values) if is_dense else values

    def _stand_in(self) -> np.ndarray:
        if self.absent is None:
            raise ValueError("is missing, and no array can stand for it")
        return self.absent.copy()


def parser_for(entry: str) -> Parser | None:
    """For an entry of `ext`. None if its members stay bytes."""
    first, *others = (_PARSERS.get(x.rpartition(".")[2].lower()) for x in entry.split(";"))
    if any(other is not first for other in others):
        raise ValueError(
            f"the extensions in {entry!r} don't parse to one type; give 'parse' a list of the "
            "other entries of 'ext'"
        )
    return first


def _kind(array: np.ndarray) -> str:
    return f"{array.dtype} with {array.ndim} axes"


def _label(content: np.ndarray) -> np.ndarray:
    text = content.tobytes().removeprefix(codecs.BOM_UTF8)
    if not _WHOLE_NUMBER.fullmatch(text) or int(text) not in _LABELS:
        raise ValueError(f"is not a whole number of 32 bits: {text[:_BYTES_SHOWN]!r}")
    return np.array([int(text)], np.int32)


def _text(content: np.ndarray) -> np.ndarray:
    try:
        has_mark = str(content.data, "utf-8").startswith("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8: {error.reason} at byte {error.start}") from None
    return content[len(codecs.BOM_UTF8) * has_mark :].view(_TEXT)


def _json(content: np.ndarray) -> np.ndarray:
    text = _text(content)
    try:
        json.loads(text.tobytes().decode())  # as `sample_value` will, which takes NaN too
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    return text.view(_JSON)


def _array(content: np.ndarray) -> np.ndarray:
    try:
        header, start = npy.locate_array(content)
    except ValueError as error:
        raise ValueError(f"has no array: {error}") from None
    stored = npy.stored_array(header, content[start:])
    return np.require(stored, header.dtype.newbyteorder("="), ("C", "ALIGNED"))


def _vector(dtype: DataType, length: int | str = "?") -> TensorType:
    return TensorType(dtype, PartialShape(f"[{length}]"), "")


_PARSERS = {
    **dict.fromkeys(
        ("cls", "cls2", "index", "id"),
        Parser(_label, _vector(DataType.INT32, 1), np.empty(0, np.int32)),
    ),
    **dict.fromkeys(
        ("txt", "text", "caption"), Parser(_text, _vector(DataType.STRING), np.empty(0, _TEXT))
    ),
    "json": Parser(_json, _vector(DataType.PYTHON_OBJECT), np.frombuffer(b"null", _JSON)),
    "npy": Parser(_array, TensorType(layout=""), None),
}
PARSED = tuple(_PARSERS)
