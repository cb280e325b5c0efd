import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline._operators.filters.rank_filter import RankFilter
from feedline._operators.registry import register
from feedline._operators.schema import Ints, PerSample, argument

_LARGEST_WINDOW = 255
_VALUES_AT_ONCE = 1 << 20


@register("experimental.median_blur")
class MedianBlur(RankFilter):
    """Give each value the median of a rectangle around it. Edge pixels are repeated."""

    window_size: PerSample[Ints] = argument(
        (3, 3), "The width and height, odd and at most 255, or one size for both.", minimum=1
    )

    def check(self) -> None:
        for size in self.down_and_across("window_size"):
            if size % 2 == 0 or size > _LARGEST_WINDOW:
                raise ValueError(f"'window_size' must be odd and at most 255, not {size}")

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        down, across = self.down_and_across("window_size")
        fits_any_size = planes.dtype == np.uint8 and planes.shape[3] in (1, 3, 4)
        fits_small = planes.dtype in (np.uint16, np.float32) and planes.shape[3] <= 4 and down <= 5
        for plane, result in zip(planes, out, strict=True):
            if down == across and (fits_any_size or fits_small):
                result[...] = cv2.medianBlur(plane, down).reshape(result.shape)
            else:
                self._select(plane, down, across, result)

    def _select(self, plane: np.ndarray, down: int, across: int, out: np.ndarray) -> None:
        height, width, channels = plane.shape
        self.context.resources.allowed((height + down, width + across, channels))
        padded = np.pad(plane, [(down // 2,) * 2, (across // 2,) * 2, (0, 0)], "edge")
        windows, area = sliding_window_view(padded, (down, across), (0, 1)), down * across  # type: ignore[call-overload]
        step = max(_VALUES_AT_ONCE // (area * channels), 1)
        for y in range(height):
            for x in range(0, width, step):
                values = windows[y, x : x + step].reshape(-1, channels, area)
                out[y, x : x + step] = np.partition(values, area // 2)[..., area // 2]
