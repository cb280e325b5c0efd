"""The region of interest that `readers.numpy` takes from each array."""

import numpy as np

from feedline._operators.base import Operator
from feedline._operators.conversion import round_half_away
from feedline._operators.schema import Floats, Ints, PerSample, argument
from feedline._operators.tensor.axes import numbered_axes

_STARTS = ("roi_start", "rel_roi_start")
_ENDS = ("roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape")
_FARTHEST = 2.0**52  # float64 counts exactly up to here


class Region(Operator):
    roi_start: PerSample[Ints | None] = argument(None, "Where the region begins.")
    rel_roi_start: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    roi_end: PerSample[Ints | None] = argument(None, "Where the region ends.")
    rel_roi_end: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    roi_shape: PerSample[Ints | None] = argument(None, "The region's extents.", minimum=0)
    rel_roi_shape: PerSample[Floats | None] = argument(None, "The same, as shares.", minimum=0)
    roi_axes: Ints = argument((), "The axes that the coordinates are for. All, if none are chosen.")
    out_of_bounds_policy: str = argument(
        "error", "What a region past the array gives.", choices=("error", "pad", "trim_to_shape")
    )
    fill_value: float = argument(0.0, "The value to pad with.")

    @property
    def region_arguments(self) -> list[str]:
        return list(filter(self.given, _STARTS + _ENDS))

    def check_region(self) -> None:
        self.exclusive(*_STARTS)
        self.exclusive(*_ENDS)

    def region_in(self, shape: Ints) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end on every axis. They are outside the array only for "pad"."""
        whole = np.array(shape, np.int64)
        axes = list(numbered_axes("roi_axes", self.roi_axes or range(len(shape)), len(shape)))
        start, end = np.zeros(len(shape)), whole.astype(np.float64)
        with np.errstate(all="ignore"):  # infinities become NaN, which is outside any bounds
            start[axes], end[axes] = map(round_half_away, self._ends(whole[axes]))
        is_sound = (start > -_FARTHEST) & (start <= end) & (end < _FARTHEST)
        if self.out_of_bounds_policy == "error":
            is_sound &= (start >= 0) & (end <= whole)
        if not is_sound.all():
            spans = ", ".join(f"{a:.0f}:{b:.0f}" for a, b in zip(start, end, strict=True))
            named = " and ".join(map(repr, self.region_arguments))
            fault = "ends before it starts" if (end < start).any() else "is out of bounds"
            raise ValueError(f"the region [{spans}] from {named} {fault}; the shape is {shape}")
        if self.out_of_bounds_policy == "trim_to_shape":
            start, end = start.clip(0, whole), end.clip(0, whole)
        return start.astype(np.int64), end.astype(np.int64)

    def _ends(self, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = {name: self._values(name, len(extents)) for name in self.region_arguments}
        # Shares are float32, and only a sum of two is wider, so that ties round as in `slice`.
        if given.keys() == {"rel_roi_start", "rel_roi_shape"}:
            shape = given.pop("rel_roi_shape")
            given["rel_roi_end"] = given["rel_roi_start"].astype(np.float64) + shape
        start, end = np.zeros(len(extents)), extents.astype(np.float64)
        for name, values in given.items():
            scale = extents.astype(np.float32) if name.startswith("rel_") else 1
            steps = (values * scale).astype(np.float64)
            if name in _STARTS:
                start = steps
            else:
                end = start + steps if name.endswith("shape") else steps
        return start, end

    def _values(self, name: str, count: int) -> np.ndarray:
        values = np.array(getattr(self, name), np.float32 if name.startswith("rel_") else float)
        if len(values) not in (1, count):
            raise ValueError(f"{name!r} has {len(values)} values for {count} axes")
        return np.broadcast_to(values, count)
