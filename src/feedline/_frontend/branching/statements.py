"""What rewritten code calls for an `if` statement. On a node, both sides run in turn."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from feedline._frontend.branching.fork import Fork, Unusable
from feedline._frontend.branching.scope import current
from feedline._ir.errors import PipelineError
from feedline.data_node import DataNode

Variables = Mapping[str, Callable[[], Any]]
"""How to read each thing that the statement assigns to, by its text."""

RESULT = "the returned value"
_LEFT_EARLY = (
    "a branch on a node must run to its end: it can't be left by `break`, a caught exception, "
    "a `return` inside a loop, or a jump out of a `with` or `try` that other statements follow"
)


class PlainIf:
    """An `if` on a Python value."""

    def __init__(self, runs_body: bool) -> None:
        self.runs_body = runs_body
        self.updates: dict[str, Any] = {}
        """What the rewritten code must assign after `turn`, and again after `close`."""

    def turn(self) -> bool:
        """End the body, and say whether the `else` runs."""
        return not self.runs_body

    def close(self) -> None:
        """End the `else`."""


class _NodeIf(PlainIf):
    def __init__(self, condition: DataNode, variables: Variables, unfinished: list[Fork]) -> None:
        super().__init__(True)
        self._fork, self._variables, self._unfinished = Fork(condition, "if"), variables, unfinished
        self._unset = {
            name: self._fork.unusable(f"{name} is set in only one branch") for name in variables
        }
        self._before = self._after_body = self._read()
        unfinished.append(self._fork)
        self._fork.enter(0)

    def turn(self) -> bool:
        self._after_body = self._read()
        self.updates = _changes(self._after_body, self._before)
        self._fork.enter(1)
        return True

    def close(self) -> None:
        self._unfinished.remove(self._fork)
        self._fork.leave()
        now = self._read()
        merged = {
            name: self._fork.merged(name, [self._after_body[name], now[name]]) for name in now
        }
        if isinstance(merged.get(RESULT), Unusable):
            merged[RESULT].refuse()
        self.updates = _changes(now, merged)

    def _read(self) -> dict[str, Any]:
        values = dict(self._unset)
        for name, read in self._variables.items():
            with suppress(NameError, AttributeError, LookupError, TypeError, PipelineError):
                values[name] = read()
        return values


class Call:
    """One call of a rewritten function, which must close each branch that it opens."""

    def __enter__(self) -> "Call":
        self._outer = current.branch
        self._unfinished: list[Fork] = []
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        current.branch = self._outer
        if self._unfinished and kind is None:
            raise PipelineError(self._unfinished[0].origin.cite(_LEFT_EARLY))

    def open(self, condition: Any, variables: Variables) -> PlainIf:
        if isinstance(condition, DataNode):
            return _NodeIf(condition, variables, self._unfinished)
        return PlainIf(bool(condition))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in new.items() if value is not old[name]}
