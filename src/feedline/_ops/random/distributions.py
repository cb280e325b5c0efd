"""Random numbers, picks and permutations."""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.hashing import unit_draw
from feedline._native.jit import Bytes, Float64s, Float64Table, Int64Table, inlined, routine
from feedline._native.memory import address_of, array_at, bits_of, float_from, stack_words
from feedline._native.ufuncs import apply_loop, loop_of
from feedline._ops.base import Sample, SampleOperator, Stage, require, settled_by
from feedline._ops.conversion import convert
from feedline._ops.random.draws import RandomOperator, unit_draws
from feedline._ops.registry import register
from feedline._ops.schema import Floats, Ints, PerSample, argument
from feedline._ops.stages import Inputs, sample_kernel
from feedline._ops.tensor.axes import is_tiny
from feedline._storage.batch import BYTE, Batch

_MAX_RANK = 32
_MAX_VALUES = 1 << 28
_RANGE_RULE = "'range' must be two finite numbers, the smaller first"
_SUM_SLACK = 1e-3
_LEAST, _MOST = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)

_COIN, _RANGE, _VALUES, _NORMAL, _BETA = range(5)
_WRITTEN = tuple(map(np.dtype, ("float64", "float32", "int32", "int64", "bool")))
_FLOAT64, _FLOAT32, _INT32, _INT64, _BOOL = range(len(_WRITTEN))
_BLOCK = 512  # values drawn at a time
_NO_INPUTS, _NO_SCRATCH = np.empty((0, 2), np.int64), np.empty(0, BYTE)

_LOG1P_AND_COS = np.array([loop_of(each, np.dtype(np.float64)) for each in (np.log1p, np.cos)])
# A loop over these series becomes vector code, and is six times as fast as those two. They differ
# in the last bits of a float64, so that type does not use them.
_FRACTION_BITS, _BITS_OF_ROOT_HALF = 52, int(np.float64(0.5**0.5).view(np.int64))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))
_SINE_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(21, 0, -2))
_REST_OF_PI = 1.2246467991473532e-16  # that a float64 lacks


@inlined
def _series(x: float, terms: tuple[float, ...]) -> float:
    """Of odd powers, the highest first."""
    total, square = 0.0, x * x
    for term in terms:
        total = total * square + term
    return total * x


@inlined
def _logarithm(x: float) -> float:
    exponent = bits_of(x) - _BITS_OF_ROOT_HALF >> _FRACTION_BITS
    near_one = float_from(bits_of(x) - (exponent << _FRACTION_BITS))
    return np.int32(exponent) * math.log(2) + _series(
        (near_one - 1) / (near_one + 1), _ATANH_SERIES
    )  # type: ignore[return-value]


@inlined
def _cosine(angle: float) -> float:
    """From 0 to 2 pi, as the sine of the distance to the nearer zero."""
    rising = angle - np.pi - np.pi / 2 - 1.5 * _REST_OF_PI
    return _series(rising if angle > np.pi else np.pi / 2 - angle + _REST_OF_PI / 2, _SINE_SERIES)


@inlined
def _gamma_attempt(shape: float, normal: float, key: int, stream: int, number: int) -> float:
    """One round of Marsaglia and Tsang's method. Negative if it is rejected."""
    is_small = shape < 1
    mode = shape + is_small - 1 / 3
    cube, level = (1 + normal / math.sqrt(9 * mode)) ** 3, 1 - unit_draw(key, stream, number)
    if cube <= 0 or (
        level > 1 - 0.0331 * normal**4
        and math.log(level) > normal**2 / 2 + mode * (1 - cube + math.log(cube))
    ):
        return -1.0
    return mode * cube * (unit_draw(key, stream, number + 1) ** (1 / shape) if is_small else 1.0)


@inlined
def _gamma_ratio_draw(key: int, alpha: float, beta: float) -> float:
    number = 0
    while True:
        x, y = 2 * unit_draw(key, 0, number) - 1, 2 * unit_draw(key, 0, number + 1) - 1
        radius = x * x + y * y
        if 0 < radius < 1:
            stretch = math.sqrt(-2 * math.log(radius) / radius)  # to two normal draws
            first = _gamma_attempt(alpha, x * stretch, key, 1, number)
            second = _gamma_attempt(beta, y * stretch, key, 2, number)
            if min(first, second) >= 0:
                return first / (first + second)
        number += 2


@inlined
def _johnk_draw(key: int, alpha: float, beta: float) -> float:
    """Jöhnk's method, for two small parameters, whose gamma draws could both underflow."""
    number = 0
    while True:
        first = math.log(1 - unit_draw(key, 0, number)) / alpha
        second = math.log(1 - unit_draw(key, 1, number)) / beta
        odds = math.exp(-abs(first - second))
        if math.exp(max(first, second)) * (1 + odds) <= 1:
            return (1.0 if first > second else odds) / (1 + odds)
        number += 1


@routine
def _draw_block(
    key: int, sample: int, first: int, kind: int, given: Float64s, loops: Int64Table, out: Float64s
) -> None:
    """A sample's values from the one numbered `first` on. `given` has its parameters."""
    one, other, last = given[0], given[min(1, len(given) - 1)], given[-1]
    if kind == _NORMAL and len(loops):  # the Box-Muller transform
        angles = array_at(address_of(stack_words(_BLOCK)), len(out), np.float64)
        for n in range(len(out)):
            out[n] = -unit_draw(key, sample, 2 * (first + n))
            angles[n] = 2 * np.pi * unit_draw(key, sample, 2 * (first + n) + 1)
        apply_loop(loops[0], out)
        apply_loop(loops[1], angles)
        for n in range(len(out)):
            out[n] = one + other * (math.sqrt(-2 * out[n]) * angles[n])
        return
    if kind == _NORMAL:
        for n in range(len(out)):
            radius = math.sqrt(-2 * _logarithm(1 - unit_draw(key, sample, 2 * (first + n))))
            angle = 2 * np.pi * unit_draw(key, sample, 2 * (first + n) + 1)
            out[n] = one + other * (radius * _cosine(angle))
        return
    for n in range(len(out)):
        out[n] = unit_draw(key, sample, first + n)
    for n in range(len(out) if kind == _COIN else 0):
        out[n] = out[n] < one
    for n in range(len(out) if kind == _RANGE else 0):
        out[n] = min(one + out[n] * other, last)
    for n in range(len(out) if kind == _VALUES else 0):
        out[n] = given[int(out[n] * len(given))]
    for n in range(len(out) if kind == _BETA else 0):
        own = int(out[n] * (1 << 53))  # the key for as many more draws as rejection needs
        is_small = max(one, other) <= 1
        out[n] = _johnk_draw(own, one, other) if is_small else _gamma_ratio_draw(own, one, other)


@inlined
def _rounded(value: float, most: int) -> int:
    """As `convert` rounds and saturates."""
    bounded = max(value, -most - 1.0) if value == value else 0.0
    whole = np.trunc(bounded)
    return most if bounded >= most else int(whole + np.trunc((bounded - whole) * 2))


@routine
def _write_block(values: Float64s, element: int, address: int) -> None:
    count = len(values)
    for n in range(count if element == _FLOAT64 else 0):
        array_at(address, count, np.float64)[n] = values[n]
    for n in range(count if element == _FLOAT32 else 0):
        array_at(address, count, np.float32)[n] = values[n]
    for n in range(count if element == _INT32 else 0):
        array_at(address, count, np.int32)[n] = _rounded(values[n], (1 << 31) - 1)
    for n in range(count if element == _INT64 else 0):
        array_at(address, count, np.int64)[n] = _rounded(values[n], 0x7FFF_FFFF_FFFF_FFFF)
    for n in range(count if element == _BOOL else 0):
        array_at(address, count, np.uint8)[n] = not abs(values[n]) < 0.5


@sample_kernel
def draw_values(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    sample_count: int,
    key: int,
    kind: int,
    parameters: Float64Table,
    loops: Int64Table,
    element: int,
    itemsize: int,
) -> None:
    """The target may hold several samples. `parameters` has a row for each, or one for all."""
    count, address = len(target) // (itemsize * sample_count), address_of(target)
    block = array_at(address_of(stack_words(_BLOCK)), _BLOCK, np.float64)
    for each in range(sample, sample + sample_count):
        given = parameters[each if len(parameters) > 1 else 0]
        for first in range(0, count, _BLOCK):
            values = block[: count - first]
            _draw_block(key, each, first, kind, given, loops, values)
            _write_block(values, element, address)
            address += len(values) * itemsize


draw_values.nogil = False  # Python calls it for batches of a few numbers


class ShapedDraws(RandomOperator, SampleOperator):
    """Draws in the shape of an argument, or of an optional last input."""

    shape: PerSample[Ints] = argument(
        (), "The shape of each sample's draws. An optional input gives its own instead.", minimum=0
    )

    @property
    def has_shape_input(self) -> bool:
        return len(self.node.inputs) == self.arity[1]

    @property
    def by_sample(self) -> bool:
        return self.has_shape_input or not is_tiny(self.node.types[0])

    def check(self) -> None:
        if self.has_shape_input and self.given("shape"):
            raise ValueError("'shape' can't be given together with an input")
        self.drawn_shape(None)

    def inferred_shape(self, like: TensorType | None) -> PartialShape:
        if like is not None:
            return like.shape
        if self.known("shape"):
            return PartialShape(self.shape)
        given = self.node.arguments["shape"].type.shape
        rank = given.max_size if given.is_static else None
        if (rank or 0) > _MAX_RANK:
            raise ValueError(f"'shape' has {rank} values, but the limit is {_MAX_RANK} axes")
        return PartialShape.dynamic(rank)

    def drawn_shape(self, like: Sample | None) -> Ints:
        if len(self.shape) > _MAX_RANK or math.prod(filter(None, self.shape)) > _MAX_VALUES:
            raise ValueError(
                f"'shape' is past the limit of {_MAX_RANK} axes or {_MAX_VALUES} values"
            )
        return self.shape if like is None else like.array.shape


class Distribution(ShapedDraws):
    arity = (0, 1)
    reads_data = False
    default_type: ClassVar[DataType] = DataType.FLOAT

    dtype: DataType | None = argument(None, "The element type. Values round and saturate.")

    def drawing(self) -> tuple[Any, ...]:
        """What `drawing_of` gives for this distribution's parameters."""
        raise NotImplementedError

    def drawing_of(self, kind: int, *columns: np.ndarray) -> tuple[Any, ...]:
        """The element type, the type that the kernel writes for it, and its last arguments."""
        table, wanted = np.hstack(np.broadcast_arrays(*columns)), self.element.numpy
        element = _WRITTEN.index(wanted) if wanted in _WRITTEN else _FLOAT64
        written = _WRITTEN[element]
        loops = _LOG1P_AND_COS[: 2 if wanted == np.float64 else 0]
        return wanted, written, (kind, table, loops, element, written.itemsize)

    @property
    def element(self) -> DataType:
        return self.dtype or self.default_type

    @property
    def replays(self) -> bool:
        return not (self.by_sample or self.node.arguments) and self.element.numpy in _WRITTEN

    def infer(self, like: TensorType | None = None) -> TensorType:
        return TensorType(self.element, self.inferred_shape(like), "")

    def run(self, like: Sample | None = None) -> Sample:
        wanted, written, tables = self.drawing()
        out = self.output(self.drawn_shape(like), wanted)
        raw = np.empty(out.size * written.itemsize, BYTE)
        draw_values(self.sample_index, _NO_INPUTS, raw, _NO_SCRATCH, 1, self.key(), *tables)
        return Sample(convert(np.ndarray(out.shape, written, raw), out))

    def run_batch(self) -> Batch:
        (wanted, written, tables), size = self.drawing(), self.context.tick.size
        count = math.prod(self.shape) if self.shape else 1
        raw = np.empty(size * count * written.itemsize, BYTE)
        draw_values(0, _NO_INPUTS, raw, _NO_SCRATCH, size, self.key(), *tables)
        out = np.ndarray((size, *self.shape), written, raw)
        return Batch(out if written == wanted else convert(out, np.empty(out.shape, wanted)))

    def prepare(self, like: Batch | None = None) -> Stage | None:  # type: ignore[override]
        wanted, written, tables = self.drawing()
        shapes = self.column("shape")
        if written != wanted or shapes.shape[1] > _MAX_RANK or shapes.max(initial=0) > _MAX_VALUES:
            return None
        require(shapes.clip(1).prod(1) <= _MAX_VALUES, "'shape' is past the limit")
        shapes = shapes.repeat(self.context.tick.size // len(shapes), 0).astype(np.int64)
        call = draw_values.with_tables(1, self.key(), *tables)
        return Stage(call, shapes if like is None else like.shapes(), wanted, "", reads=0)


@register("random.coin_flip")
class CoinFlip(Distribution):
    """Draw ones and zeros."""

    family = "coin"
    default_type = DataType.INT32

    probability: PerSample[float] = argument(0.5, "The chance of a one.", minimum=0)

    def check(self) -> None:
        super().check()
        if self.probability > 1:
            raise ValueError(f"'probability' must be at most 1, not {self.probability}")

    @settled_by("probability")
    def drawing(self) -> tuple[Any, ...]:
        probability = self.column("probability")
        require(probability <= 1, "'probability' must be at most 1")
        return self.drawing_of(_COIN, probability)


@register("random.normal")
class Normal(Distribution):
    """Draw from a normal distribution."""

    family = "normal"

    mean: PerSample[float] = argument(0.0, "The centre.")
    stddev: PerSample[float] = argument(1.0, "The standard deviation.", minimum=0)

    @settled_by("mean", "stddev")
    def drawing(self) -> tuple[Any, ...]:
        return self.drawing_of(_NORMAL, self.column("mean"), self.column("stddev"))


@register("random.uniform")
class Uniform(Distribution):
    """Draw evenly from an interval, or from a list of values."""

    family = "uniform"

    range: PerSample[Floats] = argument(
        (-1.0, 1.0),
        "The interval, without its upper end. For an integer type the ends lose their fractions"
        " and draws are rounded, so both ends occur, half as often as the values between.",
    )
    values: PerSample[Floats | None] = argument(None, "Choices to draw from instead.")

    @property
    def by_sample(self) -> bool:
        return super().by_sample or not self.known("values")

    def check(self) -> None:
        super().check()
        self.exclusive("range", "values")
        if len(self.range) != 2 or not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise ValueError(f"{_RANGE_RULE}, not {self.range}")
        if self.values == ():
            raise ValueError("'values' is empty")

    @settled_by("range", "values")
    def drawing(self) -> tuple[Any, ...]:
        if self.values is not None or not self.known("values"):
            if not (values := self.column("values")).size:
                raise ValueError("'values' is empty")
            return self.drawing_of(_VALUES, values)
        ends = self.column("range")
        if ends.shape[1] != 2:
            raise ValueError(_RANGE_RULE)
        low, high = ends[:, :1], ends[:, 1:]
        require(low <= high, _RANGE_RULE)
        element = self.element.numpy
        if element.kind != "f":
            low, high = np.trunc(low), np.trunc(high)
            return self.drawing_of(_RANGE, low, high - low, np.full((1, 1), np.inf))
        # Rounding to the output type must not reach the upper end.
        top = np.nextafter(high.astype(element), low.astype(element))
        return self.drawing_of(_RANGE, low, high - low, top)


@register("random.beta")
class Beta(Distribution):
    """Draw from a beta distribution, whose values lie between 0 and 1."""

    family = "beta"

    alpha: PerSample[float] = argument(1.0, "Above zero. Larger values move the draws toward 1.")
    beta: PerSample[float] = argument(1.0, "Above zero. Larger values move the draws toward 0.")
    dtype: DataType | None = argument(
        None, "The element type.", choices=(DataType.FLOAT, DataType.FLOAT64)
    )

    def check(self) -> None:
        super().check()
        for name in ("alpha", "beta"):
            if not _LEAST <= getattr(self, name) <= _MOST:
                raise ValueError(f"{name!r} must be a float32 above zero")

    @settled_by("alpha", "beta")
    def drawing(self) -> tuple[Any, ...]:
        columns = {name: self.column(name) for name in ("alpha", "beta")}
        for name, each in columns.items():
            require((each >= _LEAST) & (each <= _MOST), f"{name!r} must be a float32 above zero")
        return self.drawing_of(_BETA, *columns.values())


@register("random.choice")
class Choice(ShapedDraws):
    """Draw items along the first axis of the input, with replacement.

    A whole number n as the input stands for 0 to n - 1. Enumerations are drawn as their numbers.
    """

    family = "choice"
    arity = (1, 2)
    devices = ("cpu",)

    p: PerSample[Floats | None] = argument(
        None, "The chance of each item. They sum to 1, and are equal by default.", minimum=0
    )

    @property
    def by_sample(self) -> bool:
        return super().by_sample or not self.known("p")

    def check(self) -> None:
        super().check()
        if self.p is not None:
            self._cumulative_chances()

    def infer(self, items: TensorType, like: TensorType | None = None) -> TensorType:
        drawn = self.inferred_shape(like)
        if items.shape.rank == 0 and items.dtype is not None:
            _require_whole(items.dtype.numpy)
        if None in (drawn.rank, items.shape.rank):
            return TensorType(items.dtype, PartialShape(), "" if items.layout == "" else None)
        layout = items.layout and _labels_of_picks(items.layout, len(drawn))
        return TensorType(items.dtype, PartialShape([*drawn, *list(items.shape)[1:]]), layout)

    def run(self, items: Sample, like: Sample | None = None) -> Sample:
        source, shape = items.array, self.drawn_shape(like)
        out = self.output((*shape, *source.shape[1:]), source.dtype)
        counts = np.array([len(source)]) if source.ndim else source[np.newaxis]
        picks = self._picks(self.sample_index, counts, shape)[0, ...]
        out[...] = source.take(picks, 0) if source.ndim else picks
        return Sample(out, _labels_of_picks(items.layout, len(shape)))

    def run_batch(self, items: Batch) -> Batch:
        if items.ndim() == 0:
            counts = items.as_array()
            return Batch(self._picks(0, counts, self.shape).astype(counts.dtype))
        sources, picks = items.samples, self._picks(0, items.shapes()[:, 0], self.shape)
        layout = _labels_of_picks(items.layout(), len(self.shape))
        if not isinstance(sources, np.ndarray):
            return Batch(np.array([x[y] for x, y in zip(sources, picks, strict=True)]), layout)
        samples = np.arange(len(picks)).reshape(-1, *[1] * len(self.shape))
        return Batch(np.ascontiguousarray(sources[samples, picks]), layout)

    def _picks(self, first_sample: int, counts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        _require_whole(counts.dtype)
        require(counts > 0, "there is nothing to choose from")
        samples = range(first_sample, first_sample + len(counts))
        draws = unit_draws(self.key(), samples, math.prod(shape))
        if self.p is None:
            picks = (draws * counts[:, np.newaxis]).astype(np.uint64).view(np.intp)
        else:
            given = len(self.p)
            require(counts == given, lambda i: f"'p' has {given} values for {counts[i]} items")
            picks = self._cumulative_chances().searchsorted(draws, "right")
        return picks.reshape(len(counts), *shape)

    @settled_by("p")
    def _cumulative_chances(self) -> np.ndarray:
        total = sum(self.p or ())
        if not abs(total - 1) <= _SUM_SLACK:
            raise ValueError(f"'p' must sum to 1, not {total:g}")
        sums = np.cumsum(self.p or ())
        return sums / sums[-1]


def _labels_of_picks(layout: str, drawn_rank: int) -> str:
    """One item loses the first label, a row of items keeps it, and more axes have no names."""
    return {0: layout[1:], 1: layout}.get(drawn_rank, "")


def _require_whole(element: np.dtype) -> None:
    if element.kind not in "iu":
        raise ValueError(f"a scalar input is a count, so it can't be {element}")


@register("batch_permutation")
class BatchPermutation(RandomOperator):
    """Give each sample the index of a sample in its batch, for `permute_batch`."""

    family = "permutation"
    arity = (0, 0)
    devices = ("cpu",)
    depends_on_batch = True

    allow_repetitions: bool = argument(False, "Whether each index is drawn on its own.")
    no_fixed_points: bool = argument(
        False, "Whether no sample may get its own index. A batch of one always does."
    )

    def infer(self) -> TensorType:
        return TensorType(DataType.INT32, PartialShape([]), "")

    def run_batch(self) -> Batch:
        return Batch(self._indices(self.context.tick.size).astype(np.int32))

    def _indices(self, size: int) -> np.ndarray:
        own, moves = np.arange(size), self.no_fixed_points and size > 1
        rows = (unit_draws(self.key(), range(n, n + 1), size)[0] for n in itertools.count())
        if self.allow_repetitions:
            return (own + moves + (next(rows) * (size - moves)).astype(np.intp)) % size
        # At least one permutation in three moves every sample.
        return next(order for order in map(np.argsort, rows) if not moves or (order != own).all())
