"""A choice between branches by a node, and the joining of what the branches give."""

import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline._frontend.branching.scope import current, note_home
from feedline._frontend.constants import ScalarConstant
from feedline._ir.errors import Origin, PipelineError
from feedline._ir.graph import Node, Value
from feedline._operators.registry import checked
from feedline.data_node import DataNode, _as_node

_TENSOR_LIKE = (DataNode, ScalarConstant, numbers.Real, enum.Enum, np.ndarray, np.generic)
_USES = """
    getattr getitem call iter len bool int float index array neg abs invert lt le gt ge
    add sub mul truediv floordiv mod pow and or xor radd rsub rmul rtruediv
"""


class Unusable:
    """Stands for a variable that the branches left with no one value. Only using it is an error."""

    def __init__(self, message: str) -> None:
        self._message = message

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise PipelineError(self._message)


for _use in _USES.split():
    setattr(Unusable, f"__{_use}__", Unusable.refuse)


class Fork:
    """With a `count`, the selector is the number of a branch. Without, 0 is the true one."""

    def __init__(self, selector: DataNode, operator: str, count: int | None = None) -> None:
        self.origin, self._outer = Origin.here(operator), current.branch
        inputs = (selector._value, *([self._outer] if self._outer else []))
        attributes = {} if count is None else {"count": count}
        partition = checked(Node("partition", inputs, attributes, origin=self.origin))
        note_home(partition)
        self._branches = partition.outputs

    def enter(self, number: int) -> None:
        current.branch = self._branches[number]

    def leave(self) -> None:
        current.branch = self._outer

    def evaluate(self, branches: Sequence[Callable[[], Any]]) -> Any:
        """Call each function in its branch, and merge the results."""
        results = []
        try:
            for number, branch in enumerate(branches):
                self.enter(number)
                results.append(branch())
        finally:
            self.leave()
        merged = self.merged("the result", results)
        return merged.refuse() if isinstance(merged, Unusable) else merged

    def merged(self, name: str, values: Sequence[Any]) -> Any:
        """One value from each branch's. Lists, tuples and dictionaries merge item by item."""
        first, kinds = values[0], {type(each) for each in values}
        if all(each is first for each in values):
            return first
        if Unusable in kinds:
            return next(each for each in values if isinstance(each, Unusable))
        if len(kinds) == 1 and isinstance(first, int | float | str) and len(set(values)) == 1:
            return first
        if all(isinstance(each, dict) and each.keys() == first.keys() for each in values):
            return {key: self.merged(f"{name}[{key!r}]", [x[key] for x in values]) for key in first}
        if all(isinstance(each, list | tuple) and len(each) == len(first) for each in values):
            columns = enumerate(zip(*values, strict=True))
            items = [self.merged(f"{name}[{index}]", column) for index, column in columns]
            return getattr(first, "_make", type(first))(items)
        if not all(isinstance(each, _TENSOR_LIKE) for each in values):
            found = " and ".join(type(each).__name__ for each in values[:2])
            return self.unusable(
                f"{name} differs between the branches ({found}), and only nodes, numbers, arrays "
                "and containers of one structure can be merged"
            )
        nodes = [_as_node(each, self.origin) for each in values]
        device = "gpu" if any(each.device == "gpu" for each in nodes) else "cpu"
        inputs = (*(each._value for each in nodes), *self._branches)
        origin = self.origin._replace(operator=f"{self.origin.operator}, for {name}")
        return DataNode(Value(checked(Node("merge", inputs, device=device, origin=origin))))

    def unusable(self, problem: str) -> Unusable:
        return Unusable(self.origin.cite(problem))
