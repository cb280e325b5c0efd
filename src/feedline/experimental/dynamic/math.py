"""The functions of `feedline.math`, on tensors and batches."""

import functools as _functools
import inspect as _inspect
from typing import Any as _Any

from feedline import math as _math
from feedline.experimental.dynamic import _values

__all__ = list(_math.__all__)


def _define(name: str, inputs: _Any, _: _Any) -> _Any:
    return getattr(_math, name)(*inputs)


def _eager(name: str) -> _Any:
    signature = _inspect.signature(getattr(_math, name))

    @_functools.wraps(getattr(_math, name), ("__name__", "__qualname__", "__doc__"))
    def function(*operands: _Any, **named: _Any) -> _Any:
        given = signature.bind(*operands, **named).args
        inputs = [x if isinstance(x, int | float) else _values.as_input(x) for x in given]
        return _values.apply(name, inputs, {}, define=_define)

    return function


globals().update({name: _eager(name) for name in __all__})
