"""Comparisons, which are exact between integers of any two types."""

import functools
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.casts import Routine
from feedline._devices.dialect import device_routine
from feedline._operators.tensor.arithmetic import promote

COMPARISONS: dict[str, Routine] = {
    "==": device_routine(lambda left, right: left == right),
    "!=": device_routine(lambda left, right: left != right),
    "<": device_routine(lambda left, right: left < right),
    "<=": device_routine(lambda left, right: left <= right),
    ">": device_routine(lambda left, right: left > right),
    ">=": device_routine(lambda left, right: left >= right),
}


@functools.cache
def comparison_routine(function: str, first: np.dtype[Any], second: np.dtype[Any]) -> Routine:
    compare, joint = COMPARISONS[function], promote(first, second).type
    if not (joint is np.int64 and np.uint64 in (first.type, second.type)):
        return device_routine(lambda left, right: compare(joint(left), joint(right)))

    @device_routine
    def across_signs(left: Any, right: Any) -> Any:
        if left < 0 or right < 0:  # no type holds both, but the signs settle it
            return compare(right < 0, left < 0)
        return compare(np.uint64(left), np.uint64(right))

    return across_signs
