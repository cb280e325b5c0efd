"""The reader of any Python sequence."""

import threading
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from feedline._ir.errors import Mistake
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Sample
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, argument
from feedline._storage.batch import sample_array

_ITEMS_TRIED = 16  # for one that is not broken
_ITEMS_SEARCHED = 256
_NUMBERS = (bool, int, float)


@register("readers.python")
class PythonReader(Reader):
    """Read `dataset[index]`, for anything with a length and items, such as a PyTorch dataset.

    An item is a value, a tuple of them or a dict of them, and the outputs have the same form. A
    value is an array, a tensor, a number, a PIL image, `bytes`, `str`, or what JSON can hold.
    Every item must have the types and the numbers of axes that the first has.
    """

    locations = ("dataset",)

    dataset: Any = argument(REQUIRED, "It has `__len__` and `__getitem__`.")
    thread_safe: bool = argument(False, "Let several threads take items at once.")

    # Found when it is defined
    keys: tuple[Any, ...] | None
    """Those of an item. None if it is one value."""
    is_named: bool
    types: tuple[TensorType, ...]

    def check(self) -> None:
        super().check()
        if not (isinstance(self.dataset, Sized) and hasattr(self.dataset, "__getitem__")):
            kind = type(self.dataset).__name__
            raise ValueError(f"'dataset' needs a length and items, which a {kind} does not have")
        if isinstance(self.dataset, str | bytes):
            raise ValueError("'dataset' must hold the samples, and not name them")
        if hasattr(self.dataset, "iloc"):
            raise ValueError("pandas indexes by label; give it to `readers.parquet`, or as a list")
        if not len(self.dataset):
            raise ValueError("'dataset' is empty")

    def discover(self) -> Mapping[str, Any]:
        item = self._first_item()
        is_named = isinstance(item, Mapping)
        keys = tuple(item) if is_named else range(len(item)) if isinstance(item, tuple) else None
        values = [item] if keys is None else [item[key] for key in keys]
        if not values:
            raise ValueError("the first item of 'dataset' has no values")
        values = [self._telling(*each) for each in zip(values, keys or [None], strict=True)]
        arrays = list(map(_array, values))
        types = [TensorType(DataType.of(x.dtype), PartialShape.dynamic(x.ndim), "") for x in arrays]
        types = [
            TensorType(each.dtype, each.shape, "HWC") if _is_image(value) else each
            for each, value in zip(types, values, strict=True)
        ]
        return {"keys": keys and tuple(keys), "is_named": is_named, "types": tuple(types)}

    def output_count(self) -> int:
        return len(self.types)

    def output_names(self) -> list[str] | None:
        return list(map(str, self.keys or ())) if self.is_named else None

    def infer(self) -> Sequence[TensorType]:
        return self.types

    def load_index(self) -> int:
        self._turn = nullcontext() if self.thread_safe else threading.Lock()
        return len(self.dataset)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return [np.array([self.sample_count], "<i8")]

    def name_of(self, index: int, port: int) -> str:
        return f"item {index} of {self.node.name}"

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        with self._turn:  # also for the copy, as the next item may be written to the same array
            try:
                item = self.dataset[index]
            except (ValueError, OSError):
                raise
            except Exception as error:
                raise RuntimeError(f"at item {index} the dataset raised {error!r}") from error
            values = self._values(item)
            return [_as_declared(*each) for each in zip(values, self.types, strict=True)]

    def _values(self, item: Any) -> list[Any]:
        if self.keys is None:
            return [item]
        is_alike = isinstance(item, Mapping if self.is_named else tuple)
        if not is_alike or set(item if self.is_named else range(len(item))) != set(self.keys):
            form = f"a dict of {list(self.keys)}" if self.is_named else f"{len(self.keys)} values"
            raise Mistake(f"the item must be {form}, as the first one is")
        return [item[key] for key in self.keys]

    def _telling(self, value: Any, key: Any) -> Any:
        """An empty list has no type, so a later item's value stands for it."""
        for index in range(min(len(self.dataset), _ITEMS_SEARCHED)):
            if not (isinstance(value, list | tuple) and not value):
                break
            with suppress(ValueError, OSError, LookupError):
                value = self.dataset[index] if key is None else self.dataset[index][key]
        return value

    def _first_item(self) -> Any:
        errors = []
        for index in range(min(len(self.dataset), _ITEMS_TRIED)):
            try:
                return self.dataset[index]
            except (ValueError, OSError) as error:  # it is named, or replaced, when its turn comes
                errors.append(error)
        raise ValueError(f"the first items of 'dataset' can't be read: {errors[0]}")


def _is_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def _array(value: Any) -> np.ndarray:
    try:
        array = sample_array(value)
    except TypeError as error:
        raise Mistake(
            f"an item has a {type(value).__name__}, which is no sample: {error}"
        ) from None
    return np.atleast_3d(array) if _is_image(value) else array


def _as_declared(value: Any, declared: TensorType) -> Sample:
    """A copy. Plain numbers take the first item's type where that changes none of them."""
    assert declared.dtype
    wraps = declared.dtype is DataType.PYTHON_OBJECT and not isinstance(value, dict | None)
    array, dtype = _array({"": value} if wraps else value), declared.dtype.numpy
    if wraps:
        array = array[len('{"": ') : -1]
    is_plain = isinstance(value, (*_NUMBERS, list, tuple))
    if is_plain and array.dtype.kind in "biuf" and dtype.kind in "biuf":
        if not array.size:
            array = array.reshape([0] * len(declared.shape))
        if np.array_equal(converted := array.astype(dtype), array, equal_nan=dtype.kind == "f"):
            array = converted
    if not declared.admits(array.shape, array.dtype):
        raise Mistake(f"a value is {TensorType.of(array)}, but {declared} in the first item")
    return Sample(array.copy(), declared.layout or "")
