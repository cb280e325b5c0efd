"""Changes of sample rate."""

import math

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.extras import import_extra
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument

_MOST_RATIO = 1024  # the filters' time and memory grow with it, whatever the signal's length
_RECIPES = ((20, "LQ"), (40, "MQ"), (75, "HQ"), (math.inf, "VHQ"))
_ELEMENTS = tuple(
    DataType[x] for x in ["INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "FLOAT"]
)


class Resampler(Operator):
    quality: float = argument(50.0, "From 0 to 100. More gives a sharper filter.", minimum=0)

    def check(self) -> None:
        super().check()
        if self.quality > 100:
            raise ValueError(f"'quality' must be at most 100, not {self.quality}")

    def open(self) -> None:
        import_extra("soxr", "audio")
        super().open()

    def resampled(
        self, values: np.ndarray, source: float, target: float, length: int
    ) -> np.ndarray:
        """That many samples at the target rate, of floats that have time as their first axis."""
        if source == target:
            return values[:length]
        if not (values.size and length):
            return np.zeros((length, *values.shape[1:]), values.dtype)
        # The library rounds the length, and DALI rounds it up.
        silence = np.zeros((math.ceil(2 * source / target), *values.shape[1:]), values.dtype)
        recipe = next(name for limit, name in _RECIPES if self.quality < limit)
        soxr = import_extra("soxr", "audio")
        return soxr.resample(np.concatenate([values, silence]), source, target, recipe)[:length]


def resampled_length(length: int, source: float, target: float) -> int:
    require_ratio(source, target)
    return math.ceil(length * target / source)


def require_ratio(source: float, target: float) -> None:
    if not 1 / _MOST_RATIO <= target / source <= _MOST_RATIO:
        raise ValueError(
            f"resampling from {source:g} to {target:g} is past the limit of {_MOST_RATIO} times"
        )


@register("audio_resample")
class AudioResample(Resampler, SampleOperator):
    """Change the rate of a signal, whose axes are time and perhaps channels.

    Give `scale`, `out_length`, or both `in_rate` and `out_rate`.
    """

    in_rate: PerSample[float | None] = argument(None, "The rate of the input, in any unit.")
    out_rate: PerSample[float | None] = argument(None, "The rate of the result, in that unit.")
    scale: PerSample[float | None] = argument(None, "The new rate over the old one.")
    out_length: PerSample[int | None] = argument(None, "The samples in the result.", minimum=0)
    dtype: DataType | None = argument(
        None,
        "The element type of the result. The whole range of one type maps to that of the other, "
        "and floats range from -1 to 1.",
        choices=_ELEMENTS,
    )

    def check(self) -> None:
        super().check()
        self.exclusive(("in_rate", "out_rate"), "scale", "out_length")
        if self.given("in_rate") != self.given("out_rate"):
            raise ValueError("'in_rate' and 'out_rate' go together")
        if not any(map(self.given, ("in_rate", "scale", "out_length"))):
            raise ValueError("needs 'scale', 'out_length', or 'in_rate' and 'out_rate'")
        self._require_positive()

    def infer(self, signal: TensorType) -> TensorType:
        if signal.dtype not in (None, *_ELEMENTS):
            raise ValueError(f"needs float32, or integers of up to 32 bits, not {signal}")
        if signal.shape.rank not in (None, 1, 2):
            raise ValueError(f"needs an axis of time and perhaps one of channels, not {signal}")
        shape = signal.shape
        if shape.rank:
            shape = PartialShape([self.out_length, *list(shape)[1:]])
        return TensorType(self.dtype or signal.dtype, shape, signal.layout)

    def run(self, signal: Sample) -> np.ndarray:
        array = signal.array
        element = (self.infer(TensorType.of(array)).dtype or DataType.FLOAT).numpy
        source, target, length = self._rates_and_length(len(array))
        out = self.output((length, *array.shape[1:]), element)
        is_wide = any(x.kind != "f" and x.itemsize == 4 for x in (array.dtype, element))
        work = np.float64 if is_wide else np.float32
        middle, reach = _range_of(array.dtype)
        values: np.ndarray = np.subtract(array, middle, dtype=work)
        values /= reach
        values = self.resampled(values, source, target, length)
        middle, reach = _range_of(element)
        with np.errstate(all="ignore"):
            return convert(values * reach + middle if reach != 1 else values, out)

    def _require_positive(self) -> None:
        for name in ("in_rate", "out_rate", "scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name!r} must be above 0, not {value}")

    def _rates_and_length(self, length: int) -> tuple[float, float, int]:
        self._require_positive()
        if self.out_length is None:
            # As float32, so that a number and a node that holds it give the same length.
            with np.errstate(over="ignore"):
                rates = np.array([self.in_rate or 1, self.out_rate or self.scale], np.float32)
            source, target = rates.clip(np.finfo(np.float32).tiny).tolist()
            return source, target, resampled_length(length, source, target)
        if self.out_length and not length:
            raise ValueError("the signal is empty, so 'out_length' must be 0")
        if self.out_length:
            require_ratio(length, self.out_length)
        return length, self.out_length, self.out_length


def _range_of(element: np.dtype) -> tuple[float, float]:
    """The value of silence, and how far from it full scale is."""
    if element.kind == "f":
        return 0, 1
    top = np.iinfo(element).max
    return (top / 2, top / 2) if element.kind == "u" else (0, top)
