"""Arithmetic and casts, element by element, with C's integer rules and DALI's type promotion."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.ufuncs import loop_of
from feedline._ops.arithmetic import kernels
from feedline._ops.arithmetic.bfloat16 import widening
from feedline._ops.arithmetic.kernels import RESULT
from feedline._ops.base import Sample, SampleOperator, Stage, settled_by, table_of
from feedline._ops.conversion import convert
from feedline._ops.registry import derive, register
from feedline._ops.schema import REQUIRED, argument
from feedline._ops.tensor.axes import Stackable, is_tiny
from feedline._storage.batch import Batch

DIVIDED_BY_ZERO = "an integer is divided by zero"
COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
TRIGONOMETRY: dict[str, np.ufunc] = {
    ours + name: getattr(np, numpys + name)
    for ours, numpys in (("", ""), ("a", "arc"))
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}


class Elementwise(SampleOperator):
    def result_type(self, *elements: Any) -> DataType | None:
        """The output's element type. An input's is None while it is unknown."""
        raise NotImplementedError

    def compute(self, out: np.ndarray, *arrays: Any) -> None:
        raise NotImplementedError

    @property
    def by_sample(self) -> bool:
        return not all(is_tiny(value.type) for value in self.node.inputs)

    def infer(self, *inputs: TensorType) -> TensorType:
        shape = functools.reduce(PartialShape.broadcast, [each.shape for each in inputs])
        layouts = [each.layout for each in inputs if each.shape.rank != 0]
        known = None not in layouts and shape.rank is not None
        layout = joint_layout([each or "" for each in layouts], len(shape)) if known else None
        if len(layouts) == 1:
            layout = layouts[0]
        return TensorType(self.result_type(*(each.dtype for each in inputs)), shape, layout)

    def run(self, *inputs: Sample) -> Sample:
        arrays = [each.array for each in inputs]
        out = self.output(joint_shape([x.shape for x in arrays]), self._element(arrays))
        self.compute(out, *arrays)
        return Sample(out, joint_layout([each.layout for each in inputs], out.ndim))

    def run_batch(self, *inputs: Batch) -> Batch:
        rank = max(each.ndim() for each in inputs)
        arrays = [
            np.expand_dims(each.as_array(), tuple(range(1, 1 + rank - each.ndim())))
            for each in inputs
        ]
        out = np.empty(joint_shape([x.shape for x in arrays]), self._element(arrays))
        self.compute(out, *arrays)
        return Batch(out, joint_layout([each.layout() for each in inputs], rank))

    def _element(self, arrays: Sequence[np.ndarray]) -> np.dtype[Any]:
        result = self.result_type(*(DataType.of(array.dtype) for array in arrays))
        return (result or DataType.NO_TYPE).numpy


def joint_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the shapes {listed} do not broadcast") from None


def joint_layout(layouts: Sequence[str], rank: int) -> str:
    longest = max(layouts, key=len, default="")
    for layout in layouts:
        if not longest.endswith(layout):
            raise ValueError(f"the layouts {longest!r} and {layout!r} do not agree")
    return longest if len(longest) == rank else ""


def promote(left: np.dtype[Any], right: np.dtype[Any]) -> np.dtype[Any]:
    if "b" in (left.kind, right.kind):
        return right if left.kind == "b" else left
    if left.kind == right.kind:
        return left if left.itemsize >= right.itemsize else right
    if "f" in (left.kind, right.kind):
        return left if left.kind == "f" else right
    signed, unsigned = (left, right) if left.kind == "i" else (right, left)
    return np.dtype(f"i{min(8, max(signed.itemsize, 2 * unsigned.itemsize))}")


def _remainder(left: np.ndarray, right: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind != "f" and not right.all():
        raise ValueError(DIVIDED_BY_ZERO)
    np.fmod(left, right, out=out, **options)


def _quotient(left: np.ndarray, right: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind == "f":
        np.divide(left, right, out=out, **options)
        return
    # Without its remainder the dividend divides exactly, so the quotient goes toward zero.
    _remainder(left, right, out, **options)
    np.subtract(left, out, out=out, **options)
    np.floor_divide(out, right, out=out, **options)


def _power(base: np.ndarray, exponent: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind == "f":
        np.power(base, exponent, out=out, **options)
        return
    np.power(base, np.maximum(exponent, 0), out=out, **options)
    np.copyto(out, 0, where=exponent < 0)


def _inverse_root(values: np.ndarray, out: np.ndarray, **options: Any) -> None:
    np.reciprocal(np.sqrt(values, out=out, **options), out=out)


def _clamp(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, out: np.ndarray, **options: Any
) -> None:
    np.minimum(np.maximum(values, low, out=out, **options), high, out=out, **options)


# These take one operand. Like `_REAL_OF_TWO`, they make float32 of integers.
_REAL_OF_ONE: dict[str, Callable[..., Any]] = {
    "fabs": np.absolute,
    "rsqrt": _inverse_root,
    **{name: getattr(np, name) for name in ("floor", "ceil", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("exp", "log", "log2", "log10")},
    **TRIGONOMETRY,
}
_REAL_OF_TWO: dict[str, np.ufunc] = {"/": np.divide, "fpow": np.power, "atan2": np.arctan2}
_REAL = _REAL_OF_ONE | _REAL_OF_TWO
# Each function, with the kinds of promoted type that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "+": (np.add, "iuf"),
    "-": (np.subtract, "iuf"),
    "*": (np.multiply, "biuf"),
    "//": (_quotient, "iuf"),
    "%": (_remainder, "iuf"),
    "**": (_power, "iuf"),
    "&": (np.bitwise_and, "biu"),
    "|": (np.bitwise_or, "biu"),
    "^": (np.bitwise_xor, "biu"),
    "<<": (np.left_shift, "iu"),
    ">>": (np.right_shift, "iu"),
    "negate": (np.negative, "iuf"),
    "abs": (np.absolute, "iuf"),
    "invert": (np.invert, "biu"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "clamp": (_clamp, "biuf"),
    **{name: (function, "iuf") for name, function in _REAL.items()},
}
_OPERAND_COUNTS = dict.fromkeys(["negate", "abs", "invert", *_REAL_OF_ONE], 1) | {"clamp": 3}
# The functions above that are no ufunc, as steps: a ufunc, and the numbers of its operands.
_REMAINDER = (np.fmod, 0, 1)
_PROGRAMS: dict[Any, list[tuple[Any, ...]]] = {
    _remainder: [_REMAINDER],
    _quotient: [_REMAINDER, (np.subtract, 0, RESULT), (np.floor_divide, RESULT, 1)],
    _power: [(np.power, 0, 1)],
    _inverse_root: [(np.sqrt, 0, RESULT), (np.reciprocal, RESULT, RESULT)],
    _clamp: [(np.maximum, 0, 1), (np.minimum, RESULT, 2)],
}
_EXTREMES = ("min", "max", "clamp")  # NumPy has vector code for these only between whole arrays
_WORTH_A_TABLE = {"//", "%", "**", *_REAL} - {"/", "fabs", "floor", "ceil"}


@register("arithmetic", public=False)
class Arithmetic(Elementwise):
    arity = (1, 3)

    function: str = argument(REQUIRED, "The operation.", choices=[*_FUNCTIONS, *COMPARISONS])

    def check(self) -> None:
        if len(self.node.inputs) != _OPERAND_COUNTS.get(self.function, 2):
            raise ValueError(f"{self.function} has the wrong number of operands")

    def data_inputs(self) -> range:
        return range(len(self.node.inputs))

    def result_type(self, *elements: DataType | None) -> DataType | None:
        if DataType.FLOAT16 in elements:
            raise ValueError("arithmetic does not take float16; cast it to FLOAT first")
        if self.function in COMPARISONS:
            return DataType.BOOL
        known = [element.numpy for element in elements if element is not None]
        if len(known) < len(elements):
            return None
        joint = functools.reduce(promote, known)
        if joint.kind not in _FUNCTIONS[self.function][1]:
            raise ValueError(f"{self.function} does not take {' and '.join(map(str, known))}")
        becomes_real = self.function in _REAL and joint.kind != "f"
        return DataType.FLOAT if becomes_real else DataType.of(joint)

    def compute(self, out: np.ndarray, *arrays: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            if self.function in COMPARISONS:
                joint = promote(arrays[0].dtype, arrays[1].dtype)
                if joint.kind == "f":
                    arrays = tuple(array.astype(joint, copy=False) for array in arrays)
                COMPARISONS[self.function](*arrays, out=out)
            else:
                _FUNCTIONS[self.function][0](*arrays, out=out, dtype=out.dtype, casting="unsafe")

    def prepare(self, *inputs: Batch) -> Stage | None:
        conversions, program, result = self._program(*(each.dtype for each in inputs))
        if result.kind != "f" and self.function in ("//", "%", "**"):
            right = table_of(inputs[1], "the second operand")
            if not (right >= 0 if self.function == "**" else right).all():
                return None
        rank = max(each.ndim() for each in inputs)
        table = np.ones((len(inputs) + 1, len(inputs[0]), rank), np.int64)
        operands, shapes = table[:-1], table[-1]
        for row, each in zip(operands, inputs, strict=True):
            row[:, rank - each.ndim() :] = each.shapes()
        shapes[...] = operands.max(axis=0) * operands.all(axis=0)
        if not ((operands == shapes) | (operands == 1)).all():
            return None
        sizes = table.prod(axis=2)
        arrays = (sizes[:-1] != 1).any(axis=1).nonzero()[0].tolist()
        is_tabulated = (
            self.function in _WORTH_A_TABLE
            and result.itemsize in (1, 4)
            and [inputs[number].dtype for number in arrays] == [DataType.UINT8]
        )
        widths = np.array([[each.dtype.numpy.itemsize] for each in inputs])
        is_spread = (sizes[:-1] > 1) & (sizes[:-1] < sizes[-1])
        options = self.function in _EXTREMES, arrays[0] if is_tabulated else -1
        return Stage(
            kernels.evaluate.with_tables(table, conversions, program, result.itemsize, *options),
            shapes,
            result,
            joint_layout([each.layout() for each in inputs], rank),
            kernels.SCRATCH + (is_spread * widths).sum(axis=0) * sizes[-1],
            len(inputs),
        )

    @settled_by()
    def _program(self, *elements: DataType) -> tuple[np.ndarray, np.ndarray, np.dtype[Any]]:
        """The operands' conversions, the loops that follow them, and the result's type."""
        types = [each.numpy for each in elements]
        work = result = (self.result_type(*elements) or DataType.NO_TYPE).numpy
        function: Any
        if self.function in COMPARISONS:
            function, work = COMPARISONS[self.function], promote(*types)
        else:
            function = _FUNCTIONS[self.function][0]
        function = np.divide if function is _quotient and work.kind == "f" else function
        steps = _PROGRAMS.get(function) or [(function, 0, 1 if len(types) == 2 else RESULT)]
        program = [(*loop_of(ufunc, work), *values, RESULT) for ufunc, *values in steps]
        return np.array([kernels.conversion(x, work) for x in types]), np.array(program), result


def _casting(data: Batch, dtype: DataType) -> Stage:
    if data.dtype is DataType.BFLOAT16:
        return widening(data, dtype)
    row = np.array(kernels.conversion(data.dtype.numpy, dtype.numpy))
    return Stage(kernels.cast_sample.with_tables(row), data.shapes(), dtype.numpy, data.layout())


@register("cast")
class Cast(Elementwise):
    """Change the element type. Halves round away from zero, and values saturate."""

    dtype: DataType = argument(REQUIRED, "The new element type.")

    def result_type(self, _: DataType | None) -> DataType:
        return self.dtype

    def compute(self, out: np.ndarray, values: np.ndarray) -> None:
        convert(values, out)

    def prepare(self, data: Batch) -> Stage:
        return _casting(data, self.dtype)


@register("cast_like")
class CastLike(Stackable):
    """Cast the first input to the element type of the second."""

    arity = (2, 2)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        return TensorType(like.dtype, data.shape, data.layout)

    def lower(self) -> Value | None:
        data, like = self.node.inputs
        return derive(self.node, "cast", data, dtype=like.type.dtype) if like.type.dtype else None

    def run(self, data: Sample, like: Sample) -> Sample:
        out = self.output(self.shape_of(data), like.array.dtype)
        return Sample(convert(data.array, out), data.layout)

    def prepare(self, data: Batch, like: Batch) -> Stage:
        return _casting(data, like.dtype)
