"""What the host checks, and the arguments that it reads, before a launch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from feedline._ir.errors import SampleError
from feedline._operators.base import Operator
from feedline._operators.context import Context
from feedline._storage.tensor_list import TensorList

_Operator = TypeVar("_Operator", bound=Operator)


def bound(operator: _Operator, context: Context, operands: Sequence[TensorList]) -> _Operator:
    """The operator with the batches of its per-sample arguments, for `each_sample`."""
    node = operator.node
    fed = dict(zip(node.arguments, operands[len(node.inputs) :], strict=True))
    return operator.bind(context, fed)


def check_suspects(suspects: np.ndarray, check: Callable[[int], object]) -> None:
    """Have an operator's own check word the error, for the samples that a quick test marked."""
    for index in np.flatnonzero(suspects).tolist():
        try:
            check(index)
        except ValueError as error:
            raise SampleError(index, str(error)) from None


def require_allowed(context: Context, shapes: np.ndarray) -> None:
    resources = context.resources
    counts = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64)  # an int64 could overflow
    check_suspects(counts > resources.max_values, lambda x: resources.allowed(shapes[x].tolist()))
