import math

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.audio.signals import as_floats
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.registry import register
from feedline._operators.schema import argument

_FLOAT = np.finfo(np.float32)


@register("to_decibels")
class ToDecibels(SampleOperator):
    """`multiplier * log10(x / reference)`, but no less than `cutoff_db`."""

    multiplier: float = argument(10.0, "10 for powers, and 20 for magnitudes.")
    reference: float | None = argument(None, "What gives 0. By default each sample's maximum.")
    cutoff_db: float = argument(-200.0, "The lowest result.")

    @property
    def least_ratio(self) -> float:
        exponent = min(self.cutoff_db / self.multiplier, math.log10(_FLOAT.max))
        return max(10**exponent, float(_FLOAT.smallest_subnormal))

    def check(self) -> None:
        for name in ("multiplier", "reference"):
            if getattr(self, name) == 0:
                raise ValueError(f"{name!r} can't be 0")

    def infer(self, values: TensorType) -> TensorType:
        return TensorType(DataType.FLOAT, values.shape, values.layout)

    def run(self, values: Sample) -> np.ndarray:
        array = as_floats(values.array)
        out = self.output(array.shape, array.dtype)
        reference = self.reference or np.fmax.reduce(array, None, initial=0) or 1
        with np.errstate(all="ignore"):
            np.divide(array, np.float32(reference), out=out)
            np.fmax(out, np.float32(self.least_ratio), out=out)
            np.log(out, out=out)  # NumPy has vector code for it on more CPUs than for log10
            return np.multiply(out, np.float32(self.multiplier / math.log(10)), out=out)
