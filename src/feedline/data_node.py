"""The handle that operators take and give while a pipeline is being defined."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline._frontend import definition
from feedline._frontend.constants import constant_value, newaxis, written_index
from feedline._frontend.definition import note_home
from feedline._ir.errors import Origin, refusal
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import DataType
from feedline._ops.registry import checked
from feedline._storage.tensors import TensorList

__all__ = ["DataNode", "newaxis"]


def _applied(op: str, title: str, operands: Sequence[Any], /, **attributes: Any) -> "DataNode":
    """An operator's result, on the GPU if any operand is. Errors call the operator `title`."""
    origin = Origin.here(title)
    nodes = [_as_node(each, origin) for each in operands]
    device = "gpu" if any(each.device == "gpu" for each in nodes) else "cpu"
    inputs = tuple(each._value for each in nodes)
    return DataNode(Value(checked(Node(op, inputs, attributes, device=device, origin=origin))))


def _arithmetic(function: str, reflected: bool = False) -> Callable[..., "DataNode"]:
    def method(*operands: Any) -> "DataNode":
        ordered = operands[::-1] if reflected else operands
        return _applied("arithmetic", f"the operator {function}", ordered, function=function)

    return method


class DataNode:
    """A batch that the pipeline will compute. Python's arithmetic on it works sample by sample."""

    __array_ufunc__ = None  # so that `array + node` comes here, and not to NumPy

    def __init__(self, value: Value, device: str | None = None) -> None:
        self._value = value
        self.device = device or value.device
        note_home(value.node)
        definition.watch(DataNode)
        self._iteration = definition.current.iteration
        if self._iteration:
            self._iteration.note(value.node)

    def get(self) -> Any:
        """The batch, under `pipeline_def(debug=True)`."""
        if not self._iteration:
            raise refusal("get", "a node has a value only under `pipeline_def(debug=True)`")
        return self._iteration.value_of(self._value)

    @property
    def name(self) -> str | None:
        return self._value.node.name

    def gpu(self) -> "DataNode":
        return DataNode(self._value, "gpu")

    def cpu(self) -> "DataNode":
        return DataNode(self._value, "cpu")

    def shape(self, *, dtype: DataType | None = None, device: str = "cpu") -> Any:
        """The shape of each sample: a node, or a list under `pipeline_def(debug=True)`."""
        if self._iteration and dtype is None:
            return self.get().shape()
        return self._described("shapes", "shape", device, **({"dtype": dtype} if dtype else {}))

    def source_info(self, *, device: str = "cpu") -> "DataNode":
        """Where each sample came from, such as a file's path, as bytes."""
        return self._described("get_property", "source_info", device, key="source_info")

    def _described(self, op: str, title: str, device: str, **attributes: Any) -> "DataNode":
        node = Node(op, (self._value,), attributes, device=device, origin=Origin.here(title))
        return DataNode(Value(checked(node)))

    def property(self, key: str, *, device: str = "cpu") -> "DataNode":
        """Each sample's "source_info" or "layout", as bytes."""
        return self._described("get_property", "property", device, key=key)

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", reflected=True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", reflected=True)
    __and__, __rand__ = _arithmetic("&"), _arithmetic("&", reflected=True)
    __or__, __ror__ = _arithmetic("|"), _arithmetic("|", reflected=True)
    __xor__, __rxor__ = _arithmetic("^"), _arithmetic("^", reflected=True)
    __lshift__, __rlshift__ = _arithmetic("<<"), _arithmetic("<<", reflected=True)
    __rshift__, __rrshift__ = _arithmetic(">>"), _arithmetic(">>", reflected=True)
    __lt__, __le__ = _arithmetic("<"), _arithmetic("<=")
    __gt__, __ge__ = _arithmetic(">"), _arithmetic(">=")
    __eq__, __ne__ = _arithmetic("=="), _arithmetic("!=")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _arithmetic("negate"), _arithmetic("abs"), _arithmetic("invert")
    __hash__ = object.__hash__

    def __pos__(self) -> "DataNode":
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a node can decide only an `if`, `and`, `or` or `not`, under "
            "`pipeline_def(enable_conditionals=True)`, in a function that is called from there, "
            "whose source can be read, and that is no generator and has no `do_not_convert`"
        )

    def __getitem__(self, index: Any) -> "DataNode":
        """Index each sample with integers, slices, `...` and `newaxis`. A number may be a node."""
        entries, nodes = written_index(index, DataNode)
        return _applied("subscript", "indexing", [self, *nodes], entries=entries)

    __iter__ = None  # or unpacking would try subscripts

    def __repr__(self) -> str:
        return f"DataNode({self._value.node.origin.operator}, device={self.device!r})"


def _as_node(value: Any, origin: Origin) -> DataNode:
    if definition.current.iteration and isinstance(value, TensorList):
        value = definition.current.iteration.as_batch(value, origin)
    dtype = DataType.of(value.dtype) if isinstance(value, np.integer) else None
    return value if isinstance(value, DataNode) else DataNode(constant_value(value, origin, dtype))
