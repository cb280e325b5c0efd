"""The kernel for an expression, from fixed templates in which only numbers of variables vary."""

import functools
from typing import Any, NamedTuple

import numpy as np

from feedline._backends.cuda.kernels.arithmetic.comparisons import COMPARISONS, comparison_routine
from feedline._backends.cuda.kernels.arithmetic.integers import integer_routine
from feedline._backends.cuda.kernels.arithmetic.reals import real_routines
from feedline._backends.cuda.kernels.casts import (
    Routine,
    carrier,
    cast_routine,
)
from feedline._backends.cuda.kernels.gather.windows import place_of
from feedline._devices.dialect import DeviceKernel, cuda, device_kernel, quiet_routine

CAST = "cast"


class Operand(NamedTuple):
    dtype: np.dtype[Any]
    is_scalar: bool


class Instruction(NamedTuple):
    """Makes the next variable. The first variables are the operands."""

    function: str
    reads: tuple[int, ...]
    dtype: np.dtype[Any]
    flag: int | None = None
    """The column of the flags that it sets if its divisor is 0."""


_SOURCE = """
def evaluate(flags, sample, {variables}):
{instructions}
    return v{last}

def elementwise(target, target_starts, sizes, starts, axes, flags, {sources}):
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    for sample in range(first_sample, len(sizes), sample_stride):
        target_start = target_starts[sample]
{for_each_sample}
        for item in range(first_item, sizes[sample], item_stride):
{for_each_item}
            target[target_start + item] = evaluate(flags, sample, {variables})
"""
_SCALAR = "        v{0} = type{0}(source{0}[starts[{0}, sample]])"
_TENSOR = "        start{0}, axes{0} = starts[{0}, sample], axes[{0}, sample]"
_ELEMENT = "            v{0} = type{0}(source{0}[start{0} + place_of(item, axes{0})])"
_CALL = "    v{0} = type{0}(routine{0}({1}))"
_FLAG = "    if not v{0}:\n        flags[sample, {1}] = True"


@functools.cache
def kernel_for(
    operands: tuple[Operand, ...], instructions: tuple[Instruction, ...]
) -> DeviceKernel:
    dtypes = [each.dtype for each in operands] + [each.dtype for each in instructions]
    names: dict[str, Any] = {"__name__": __name__, "cuda": cuda, "place_of": place_of}
    names |= {f"type{number}": carrier(dtype) for number, dtype in enumerate(dtypes)}
    for number, instruction in enumerate(instructions, len(operands)):
        names[f"routine{number}"] = _routine(instruction, [dtypes[x] for x in instruction.reads])
    exec(compile(_source(operands, instructions), "<elementwise>", "exec"), names)
    names["evaluate"] = quiet_routine(names["evaluate"])
    return device_kernel(names["elementwise"])


def _routine(instruction: Instruction, dtypes: list[np.dtype[Any]]) -> Routine:
    if instruction.function == CAST:
        return cast_routine(dtypes[0], instruction.dtype)
    if instruction.function in COMPARISONS:
        return comparison_routine(instruction.function, *dtypes)
    if instruction.dtype.kind == "f":
        return real_routines(carrier(instruction.dtype))[instruction.function]
    return integer_routine(instruction.function)


def _source(operands: tuple[Operand, ...], instructions: tuple[Instruction, ...]) -> str:
    lines = []
    for number, (function, reads, _, flag) in enumerate(instructions, len(operands)):
        if flag is not None:
            lines.append(_FLAG.format(reads[1], flag))
        is_promoted = function != CAST and function not in COMPARISONS
        arguments = [f"type{number}(v{x})" if is_promoted else f"v{x}" for x in reads]
        lines.append(_CALL.format(number, ", ".join(arguments)))
    scalars = {number: each.is_scalar for number, each in enumerate(operands)}
    return _SOURCE.format(
        variables=", ".join(f"v{number}" for number in scalars),
        sources=", ".join(f"source{number}" for number in scalars),
        instructions="\n".join(lines),
        last=len(operands) + len(instructions) - 1,
        for_each_sample="\n".join((_SCALAR if scalars[x] else _TENSOR).format(x) for x in scalars),
        for_each_item="\n".join(_ELEMENT.format(x) for x in scalars if not scalars[x]),
    )
