from collections.abc import Mapping

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.image.random_window import RandomWindow, draw_windows
from feedline._operators.image.resampling import Resampling, stretch
from feedline._operators.sampling.geometric import MAX_SIDE, register_geometric
from feedline._operators.schema import REQUIRED, Ints, argument


@register_geometric("random_resized_crop")
class RandomResizedCrop(RandomWindow, Resampling):
    """Resize a window of random area, aspect and position to a fixed size."""

    kernels = (draw_windows, stretch)

    size: Ints = argument(REQUIRED, "The output's (height, width), or one side of both.", minimum=1)

    def check(self) -> None:
        self.check_window()
        if len(self.size) not in (1, 2):
            raise ValueError(f"'size' needs 1 or 2 values, not {len(self.size)}")
        if max(self.size) > MAX_SIDE:
            raise ValueError(f"'size' is past the limit of {MAX_SIDE} a side")

    def extents(self, image: TensorType) -> Mapping[str, int]:
        return {"H": self.size[0], "W": self.size[-1]}

    def plan(self, plans: np.ndarray, layout: str) -> None:
        self.draw_window(plans, layout)
        axes = np.array([layout.index("H"), layout.index("W")])
        sizes = np.array([[self.size[0], self.size[-1]]], np.float64)
        self.stretch_to(plans, axes, sizes, ["size"])

    def lower(self) -> Value | None:
        return self.resampled()
