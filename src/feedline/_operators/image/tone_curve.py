"""The automatic augmentations that map each 8-bit level to another."""

import cv2
import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, PerSample, argument

_LEVELS = np.arange(256, dtype=np.float32)
_GREY_WEIGHTS = (0.299, 0.587, 0.114)
_SERIAL_BYTES = 1 << 17  # OpenCV shares a larger look-up between threads of its own


@register("tone_curve", public=False)
class ToneCurve(SampleOperator):
    """Each frame of a sequence has a curve of its own."""

    curve: str = argument(
        REQUIRED, "Which one.", choices=["auto_contrast", "contrast", "solarize", "solarize_add"]
    )
    amount: PerSample[float] = argument(0.0, "Its factor, threshold or shift.")

    def infer(self, images: TensorType) -> TensorType:
        if images.dtype not in (None, DataType.UINT8) or images.shape.rank not in (None, 3, 4):
            raise ValueError(f"{self.curve} needs uint8 HWC or FHWC images, not {images}")
        return images

    def run(self, images: Sample) -> np.ndarray:
        pixels = images.array
        if pixels.dtype != np.uint8 or pixels.ndim not in (3, 4):
            self.infer(TensorType.of(pixels, images.layout))
        if not 1 <= pixels.shape[-1] <= 4:
            raise ValueError(f"{self.curve} needs 1 to 4 channels, not {pixels.shape[-1]}")
        out = self.output(pixels.shape, pixels.dtype)
        if pixels.size:
            shape = (-1, *pixels.shape[-3:])
            for frame, result in zip(pixels.reshape(shape), out.reshape(shape), strict=True):
                table = np.clip(self._levels(frame) + 0.5, 0, 255).astype(np.uint8)
                rows = max(1, _SERIAL_BYTES // frame[0].size)
                for top in range(0, len(frame), rows):
                    cv2.LUT(frame[top : top + rows], table, result[top : top + rows])
        return out

    def _levels(self, frame: np.ndarray) -> np.ndarray:
        """What each level becomes: one curve for all channels, or a column for each."""
        if self.curve == "solarize":
            return np.where(self.amount > _LEVELS, _LEVELS, 255 - _LEVELS)
        if self.curve == "solarize_add":
            return np.where(_LEVELS < 128, _LEVELS + self.amount, _LEVELS)
        if self.curve == "contrast":
            means = cv2.mean(frame)
            grey = np.dot(means[:3], _GREY_WEIGHTS) if frame.shape[2] >= 3 else means[0]
            return grey + self.amount * (_LEVELS - grey)
        # Whole rows reduce with vector instructions, which a last axis of 3 does not.
        low, high = frame.min(axis=0).min(axis=0), frame.max(axis=0).max(axis=0)
        levels, spread = _LEVELS[:, np.newaxis, np.newaxis], high - low
        return np.where(spread > 0, (levels - low) * (255 / np.maximum(spread, 1)), levels)
