from collections.abc import Sequence

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.audio.signals import one_channel, require_one_channel
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.registry import register
from feedline._operators.schema import argument


@register("nonsilent_region")
class NonsilentRegion(SampleOperator):
    """The start and the length of what lies between a signal's leading and trailing silence.

    A window is silent if its mean square is below `cutoff_db`. If all are, both results are 0.
    """

    # No running sum is kept, so there is no drift to reset.
    hints = SampleOperator.hints | {"reset_interval"}

    cutoff_db: float = argument(-60.0, "The level of silence, against the reference.")
    reference_power: float | None = argument(
        None, "The mean square that is 0 dB. By default that of the loudest window."
    )
    window_length: int = argument(2048, "The samples in a window.", minimum=1)

    def check(self) -> None:
        if self.reference_power is not None and self.reference_power < 0:
            raise ValueError("'reference_power' can't be negative")

    def output_count(self) -> int:
        return 2

    def infer(self, signal: TensorType) -> Sequence[TensorType]:
        require_one_channel(signal)
        return [TensorType(DataType.INT32, PartialShape([]), "")] * 2

    def run(self, signal: Sample) -> list[np.ndarray | Sample]:
        values = one_channel(signal.array)
        window = max(min(self.window_length, len(values)), 1)
        with np.errstate(all="ignore"):
            powers = _trailing_mean_squares(values, window)
            reference = self.reference_power or powers.max(initial=0)
            is_loud = powers >= reference * np.power(10.0, self.cutoff_db / 10)
        start = end = 0
        if is_loud.any():
            start = max(int(is_loud.argmax()) - window + 1, 0)
            end = len(values) - int(is_loud[::-1].argmax())
        return [Sample(np.array(each, np.int32)) for each in (start, end - start)]


def _trailing_mean_squares(values: np.ndarray, window: int) -> np.ndarray:
    """A window is the end of one block and the start of the next, so nothing is subtracted."""
    blocks = np.zeros((-(-len(values) // window), window))
    np.square(values, out=blocks.reshape(-1)[: len(values)], dtype=np.float64)
    sums = blocks.cumsum(1)
    sums[1:, :-1] += blocks[:-1, :0:-1].cumsum(1)[:, ::-1]
    return sums.reshape(-1)[: len(values)] / window
