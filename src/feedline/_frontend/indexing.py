"""What stands between the brackets of `node[...]`."""

import operator
from dataclasses import dataclass
from typing import Any

from feedline._frontend.constants import ScalarConstant
from feedline._ir.errors import ArgumentError, Origin
from feedline._operators.tensor.subscript import FROM_NODE, NEW_AXIS, OTHER_AXES


@dataclass(frozen=True)
class NewAxis:
    """In an index, `newaxis` adds an axis of extent 1, and `newaxis("F")` labels it too."""

    name: str | None = None

    def __call__(self, name: str | None = None) -> "NewAxis":
        if name is not None and not (isinstance(name, str) and len(name) == 1):
            raise ArgumentError(Origin.here("newaxis").cite(f"{name!r} is not one label"))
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
            raise ArgumentError(Origin.here("indexing").cite(problem)) from None

    def entry(item: Any) -> str:
        if isinstance(item, slice):
            parts = (item.start, item.stop, item.step)
            return ":".join("" if part is None else number(part) for part in parts)
        if item is None:
            problem = "None means `:` in DALI and a new axis in NumPy; write `:` or `newaxis`"
            raise ArgumentError(Origin.here("indexing").cite(problem))
        if isinstance(item, NewAxis):
            return NEW_AXIS + (item.name or "")
        return OTHER_AXES if item is ... else number(item)

    return list(map(entry, index if isinstance(index, tuple) else [index])), nodes
