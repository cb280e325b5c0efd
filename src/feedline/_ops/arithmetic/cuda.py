"""The steps for arithmetic and casts, alone or fused, and for rounding to bfloat16."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from feedline._devices.dialect import DeviceKernel, cuda, device_kernel, quiet_routine
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import DataType
from feedline._ops.arithmetic.bfloat16 import INFINITY, MAGNITUDE, NAN, NEARLY_HALF
from feedline._ops.arithmetic.cuda_functions import (
    COMPARISONS,
    comparison_routine,
    integer_routine,
    real_routines,
)
from feedline._ops.arithmetic.elementwise import (
    DIVIDED_BY_ZERO,
    Elementwise,
    joint_layout,
    joint_shape,
)
from feedline._ops.base import require
from feedline._ops.context import Context
from feedline._ops.cuda import (
    GpuStep,
    Routine,
    admitted,
    carrier,
    cast_routine,
    downloaded,
    gpu_step,
)
from feedline._ops.registry import operator_of
from feedline._ops.step import Work, blame
from feedline._ops.structure.cuda import LENGTH, SOURCE, TARGET, launch_on_elements
from feedline._ops.structure.fused import body_of
from feedline._ops.tensor.axes import check_suspects, require_allowed
from feedline._ops.tensor.copying import strides_of
from feedline._ops.tensor.cuda_gather import COLUMNS, SIZE, STRIDE, merged, place_of, window
from feedline._storage.batch import Batch, shapes_of
from feedline._storage.device_batch import DeviceSamples, DeviceWork
from feedline._storage.device_tensors import TensorListGPU

CAST = "cast"

_DIVISIONS = ("//", "%")
_NO_FLAGS = np.zeros((1, 1), np.bool_)

# The kernel for an expression comes from these, in which only numbers of variables vary.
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


def joint_shapes(operands: Sequence[np.ndarray]) -> np.ndarray:
    tensors = [shapes for shapes in operands if shapes.shape[1]] or operands[:1]
    if len(tensors) == 1:
        return tensors[0]
    rank = max(shapes.shape[1] for shapes in tensors)
    stacked = np.stack([_of_rank(shapes, rank) for shapes in tensors])
    joint = np.where((stacked == 0).any(axis=0), 0, stacked.max(axis=0))
    fits = ((stacked == joint) | (stacked == 1)).all(axis=(0, 2))
    check_suspects(~fits, lambda x: joint_shape([shapes[x].tolist() for shapes in operands]))
    return joint


def operand_axes(operands: Sequence[np.ndarray], joint: np.ndarray) -> np.ndarray:
    """For each operand and sample, the axes that `place_of` takes."""
    stretched = {
        number: _stretched(shapes, joint)
        for number, shapes in enumerate(operands)
        if shapes.shape[1] and not np.array_equal(shapes, joint)
    }
    rank = max((axes.shape[1] for axes in stretched.values()), default=1)
    table = np.zeros((len(operands), len(joint), rank, COLUMNS), np.int64)
    table[:, :, 0, SIZE], table[:, :, 0, STRIDE] = joint.prod(axis=1), 1
    for number, axes in stretched.items():
        table[number, :, : axes.shape[1]] = axes
    return table


def _stretched(shapes: np.ndarray, joint: np.ndarray) -> np.ndarray:
    shapes = _of_rank(shapes, joint.shape[1])
    return merged(window(joint, np.where(shapes == joint, strides_of(shapes), 0)))


def _of_rank(shapes: np.ndarray, rank: int) -> np.ndarray:
    return np.hstack([np.ones((len(shapes), rank - shapes.shape[1]), np.int64), shapes])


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


class _Variable(NamedTuple):
    """What the host knows of an operand or of a member's result."""

    element: DataType
    shapes: np.ndarray
    layout: str
    on_host: Batch | None = None


class _Plan(NamedTuple):
    variables: list[_Variable]
    instructions: list[Instruction]
    divisions: list[Node]
    """The integer divisions whose divisor only the GPU sees, in the order of their flags."""


@gpu_step("arithmetic", "cast")
class ElementwiseStep(GpuStep):
    """Operands on the CPU travel with the tables of the launch."""

    kind = "arithmetic"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        nodes = body_of(node).nodes
        numbers = {x: x.attributes["position"] for x in nodes if x.op == "parameter"}
        members = [each for each in nodes if each not in numbers]
        numbers |= {each: number for number, each in enumerate(members, len(node.inputs))}
        self._members = [
            (cast(Elementwise, operator_of(each)), tuple(numbers[x.node] for x in each.inputs))
            for each in members
        ]

    def queue(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch] | None]:
        if any(batch.dtype is DataType.BFLOAT16 for batch in operands):
            return None
        work = yield from admitted(context)
        variables, instructions, divisions = self._plan(context, operands)
        given, result = variables[: len(operands)], variables[-1]
        kinds = tuple(Operand(x.element.numpy, not x.shapes.shape[1]) for x in given)
        sources, starts = zip(*map(_elements, self.node.inputs, operands), strict=True)
        target = work.allocate(result.shapes, result.element.numpy)
        sizes = target.sizes()
        flags: Any = _NO_FLAGS
        if divisions:
            flags = work.upload_array(np.zeros((len(sizes), len(divisions)), np.bool_))
        work.launch(
            kernel_for(kinds, tuple(instructions)),
            sizes.max(),
            len(sizes),
            target.elements(),
            target.starts(),
            sizes,
            np.stack(starts),
            operand_axes([x.shapes for x in given], result.shapes),
            flags,
            *sources,
        )
        if divisions:
            (found,) = yield from downloaded(work, [TensorListGPU.owning(DeviceSamples.of(flags))])
            for index, column in np.argwhere(found.as_array())[:1].tolist():
                raise blame(divisions[column], operands, SampleError(index, DIVIDED_BY_ZERO))
        return [TensorListGPU.owning(target, result.layout)]

    def _plan(self, context: Context, operands: Sequence[Batch]) -> _Plan:
        plan = _Plan([_variable(batch) for batch in operands], [], [])
        for operator, reads in self._members:
            try:
                _add_member(plan, context, operator, reads)
            except SampleError as error:
                raise blame(operator.node, operands, error) from None
            except ValueError as error:  # of types or labels, which all samples share
                raise blame(operator.node, operands, SampleError(0, str(error))) from None
        return plan


def _add_member(
    plan: _Plan, context: Context, operator: Elementwise, reads: tuple[int, ...]
) -> None:
    inputs = [plan.variables[number] for number in reads]
    shapes = joint_shapes([each.shapes for each in inputs])
    element = operator.result_type(*(each.element for each in inputs))
    assert element is not None
    if not any(shapes is each.shapes for each in inputs):
        require_allowed(context, shapes)
    function, flag = operator.node.attributes.get("function", CAST), None
    if function in _DIVISIONS and element.numpy.kind != "f":
        if (divisor := inputs[1].on_host) is not None:
            _require_no_zero(divisor)
        else:
            flag = len(plan.divisions)
            plan.divisions.append(operator.node)
    layout = joint_layout([each.layout for each in inputs], shapes.shape[1])
    plan.variables.append(_Variable(element, shapes, layout))
    plan.instructions.append(Instruction(function, reads, element.numpy, flag))


def _require_no_zero(divisor: Batch) -> None:
    samples = divisor.samples
    sound = samples if isinstance(samples, np.ndarray) else np.array([x.all() for x in samples])
    require(sound != 0, DIVIDED_BY_ZERO)


def _variable(batch: Batch) -> _Variable:
    on_host = None if isinstance(batch, TensorListGPU) else batch
    return _Variable(batch.dtype, shapes_of(batch.samples), batch.layout(), on_host)


def _elements(value: Value, batch: Batch) -> tuple[Any, np.ndarray]:
    """An operand on one axis, and where each sample begins in it."""
    samples = batch.samples
    if isinstance(samples, DeviceSamples):
        return samples.elements(), samples.starts()
    if value.node.op == "constant":
        return batch.at(0).ravel(), np.zeros(len(batch), np.int64)
    sizes = shapes_of(samples).prod(axis=1)
    is_dense = isinstance(samples, np.ndarray)
    flat = np.ravel(samples) if is_dense else np.concatenate(list(samples), axis=None)
    return flat, sizes.cumsum() - sizes


@device_kernel
def _narrow(source: Any, target: Any, runs: Any) -> None:
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    for sample in range(first_sample, len(runs), sample_stride):
        for item in range(first_item, runs[sample, LENGTH], item_stride):
            bits = np.int64(source[runs[sample, SOURCE] + item])
            rounded = (bits + NEARLY_HALF + (bits >> 16 & 1)) >> 16
            target[runs[sample, TARGET] + item] = NAN if bits & MAGNITUDE > INFINITY else rounded


@gpu_step("to_bfloat16")
class NarrowingStep(GpuStep):
    kind = "bfloat16"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        source = operands[0].samples
        target = work.allocate(source.shapes, DataType.BFLOAT16.numpy)
        launch_on_elements(work, _narrow, source, target)
        return [TensorListGPU.owning(target, operands[0].layout())]
