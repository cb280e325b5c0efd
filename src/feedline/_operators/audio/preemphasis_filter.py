import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument


@register("preemphasis_filter")
class PreemphasisFilter(SampleOperator):
    """`x[t] - preemph_coeff * x[t - 1]`, over all of a sample's values in their stored order."""

    preemph_coeff: PerSample[float] = argument(0.97, "The weight of the value before.")
    border: str = argument(
        "clamp",
        "What comes before the first value: 0, the first, or the second.",
        choices=("zero", "clamp", "reflect"),
    )
    dtype: DataType = argument(DataType.FLOAT, "The element type of the result.")

    def infer(self, signal: TensorType) -> TensorType:
        return TensorType(self.dtype, signal.shape, signal.layout)

    def run(self, signal: Sample) -> np.ndarray:
        out = self.output(signal.array.shape, self.dtype.numpy)
        if not out.size:
            return out
        values, flat = signal.array.ravel(), out.reshape(-1)
        work = np.dtype(np.float64 if np.float64 in (values.dtype, out.dtype) else np.float32)
        result = flat if out.dtype == work else np.empty(len(values), work)
        before = {"zero": 0, "clamp": values[0], "reflect": values[:2][-1]}[self.border]
        with np.errstate(all="ignore"):
            weight = work.type(self.preemph_coeff)
            result[0] = weight * work.type(before)
            np.multiply(values[:-1], weight, out=result[1:], dtype=work)
            np.subtract(values, result, out=result, dtype=work)
        if result is not flat:
            convert(result, flat)
        return out
