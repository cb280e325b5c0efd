"""What rewritten code calls for `x if c else y`, `and`, `or`, `not` and `a < b < c`."""

from collections.abc import Callable
from typing import Any

from feedline._frontend.branching.fork import Fork
from feedline.data_node import DataNode

Deferred = Callable[[], Any]


def choose(condition: Any, if_true: Deferred, if_false: Deferred) -> Any:
    if isinstance(condition, DataNode):
        return Fork(condition, "if").evaluate([if_true, if_false])
    return if_true() if condition else if_false()


def both(left: Any, right: Deferred) -> Any:
    if isinstance(left, DataNode):
        return Fork(left, "and").evaluate([lambda: _truth(right()), lambda: False])
    return left and right()


def either(left: Any, right: Deferred) -> Any:
    if isinstance(left, DataNode):
        return Fork(left, "or").evaluate([lambda: True, lambda: _truth(right())])
    return left or right()


def negate(operand: Any) -> Any:
    if isinstance(operand, DataNode):
        return Fork(operand, "not").evaluate([lambda: False, lambda: True])
    return not operand


def compare(left: Any, test: Callable[[Any, Any], Any], operand: Deferred, *later: Any) -> Any:
    holds = test(left, right := operand())
    return both(holds, lambda: compare(right, *later)) if later else holds


def _truth(operand: Any) -> Any:
    return operand != 0 if isinstance(operand, DataNode) else bool(operand)
