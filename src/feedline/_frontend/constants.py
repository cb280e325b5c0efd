"""Python values as constant tensors and as indices."""

import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._ir.errors import ArgumentError, Origin, refusal
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import NUMBER_TYPES, DataType
from feedline._ops.conversion import convert
from feedline._ops.registry import checked
from feedline._ops.tensor.subscript import FROM_NODE, NEW_AXIS, OTHER_AXES
from feedline._storage.batch import host_array

_NARROWED = {
    np.dtype(wide): np.dtype(narrow) for wide, narrow in ("df", ("i8", "i4"), ("u8", "u4"))
}
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"


class ScalarConstant:
    """A number with an element type, for arithmetic on nodes."""

    shape = property(lambda _: [])

    def __init__(self, value: Any, dtype: DataType | None = None) -> None:
        array = constant_array(truncated(value, dtype), dtype)
        self.dtype = DataType.of(array.dtype)
        self.value = float(value) if array.dtype.kind == "f" else array.item()

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return f"ScalarConstant({self.value}, {self.dtype})"


def _retyping(dtype: DataType) -> Callable[[ScalarConstant], ScalarConstant]:
    return lambda constant: ScalarConstant(constant.value, dtype)


def _on_numbers(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        numbers = [each.value if isinstance(each, ScalarConstant) else each for each in operands]
        if not all(isinstance(number, int | float) for number in numbers):
            return NotImplemented
        return ScalarConstant(function(*(numbers[::-1] if reflected else numbers)))

    return method


for _dtype in NUMBER_TYPES:
    setattr(ScalarConstant, _dtype.numpy.name, _retyping(_dtype))
for _name in f"{_BINARY} {_COMPARISONS} neg pos abs".split():
    setattr(ScalarConstant, f"__{_name}__", _on_numbers(getattr(operator, f"__{_name}__")))
for _name in _BINARY.split():
    setattr(ScalarConstant, f"__r{_name}__", _on_numbers(getattr(operator, f"__{_name}__"), True))


def truncated(value: Any, dtype: DataType | None) -> Any:
    """Floats without their fractions, if the type is an integer. Arrays are rounded instead."""
    is_whole = dtype in NUMBER_TYPES and dtype is not None and dtype.numpy.kind in "iu"
    return np.trunc(value) if is_whole and np.asarray(value).dtype.kind == "f" else value


def constant_array(
    value: Any, dtype: DataType | None = None, shape: Sequence[int] | int | None = None
) -> np.ndarray:
    """A private copy. With no type given, 64-bit values become 32-bit ones, as in DALI."""
    if isinstance(value, ScalarConstant):
        value, dtype = value.value, dtype or value.dtype
    if isinstance(value, list | tuple):
        value = [each.value if isinstance(each, enum.Enum) else each for each in value]
    given = host_array(value.value if isinstance(value, enum.Enum) else value)
    element = dtype.numpy if dtype else _NARROWED.get(given.dtype, given.dtype)
    for each in {DataType.of(given.dtype), DataType.of(element)}.difference(NUMBER_TYPES):
        raise TypeError(f"a constant holds real numbers or booleans, not {each.label}")
    array = convert(given, np.empty(given.shape, element))
    if dtype is None and element.kind in "iu" and not np.array_equal(array, given):
        raise ValueError("the value does not fit in 32 bits; give it a 'dtype'")
    if shape is None:
        return array
    return np.full(shape, array.item(), element) if array.size == 1 else array.reshape(shape)


def constant_value(
    value: Any,
    origin: Origin,
    dtype: DataType | None = None,
    shape: Sequence[int] | int | None = None,
    layout: str | None = None,
    name: str | None = None,
) -> Value:
    try:
        attributes = {"value": constant_array(value, dtype, shape), "layout": layout or ""}
    except (TypeError, ValueError) as error:
        problem = f"can't make a tensor of this {type(value).__name__}: {error}"
        raise ArgumentError(origin.cite(problem)) from None
    return Value(checked(Node("constant", attributes=attributes, origin=origin, name=name)))


@dataclass(frozen=True)
class NewAxis:
    """In an index, `newaxis` adds an axis of extent 1, and `newaxis("F")` labels it too."""

    name: str | None = None

    def __call__(self, name: str | None = None) -> "NewAxis":
        if name is not None and not (isinstance(name, str) and len(name) == 1):
            raise refusal("newaxis", f"{name!r} is not one label")
        return NewAxis(name)


newaxis = NewAxis()


def written_index(index: Any, node_class: type) -> tuple[list[str], list[Any]]:
    """The entries of a `subscript` operator, and the nodes that they refer to."""
    nodes = []

    def number(value: Any) -> str:
        if isinstance(value, node_class):
            nodes.append(value)
            return FROM_NODE
        plain: Any = value.value if isinstance(value, ScalarConstant) else value
        try:
            return str(operator.index(plain))
        except TypeError:
            problem = f"an index must be an integer or a node, not a {type(value).__name__}"
            raise refusal("indexing", problem) from None

    def entry(item: Any) -> str:
        if isinstance(item, slice):
            parts = (item.start, item.stop, item.step)
            return ":".join("" if part is None else number(part) for part in parts)
        if item is None:
            problem = "None means `:` in DALI and a new axis in NumPy; write `:` or `newaxis`"
            raise refusal("indexing", problem)
        if isinstance(item, NewAxis):
            return NEW_AXIS + (item.name or "")
        return OTHER_AXES if item is ... else number(item)

    return list(map(entry, index if isinstance(index, tuple) else [index])), nodes
