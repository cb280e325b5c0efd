import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import require, table_of
from feedline._operators.detection.rows import require_integers
from feedline._operators.image.random_window import RandomWindow, draw_windows
from feedline._operators.registry import register
from feedline._operators.sampling.plan import MAX_EXTENT, ORIGIN, SIZE, whole_plans
from feedline._storage.tensor_list import TensorList

_SHAPE = PartialShape([Dimension(2, 3)])


@register("random_crop_generator")
class RandomCropGenerator(RandomWindow):
    """Draw a window of random area, aspect and position for an HW or HWC shape.

    Gives its (row, column) start and its (height, width).
    """

    devices = ("cpu",)
    kernels = (draw_windows,)

    def check(self) -> None:
        self.check_window()

    def output_count(self) -> int:
        return 2

    def infer(self, shape: TensorType) -> list[TensorType]:
        require_integers(shape.dtype, "the shape")
        if not shape.shape.compatible(_SHAPE):
            raise ValueError(f"the input must be a shape of 2 or 3 values, not {shape}")
        return [TensorType(DataType.INT32, PartialShape([2]), "")] * 2

    def run_batch(self, shapes: TensorList) -> list[TensorList]:
        sides = table_of(shapes, "the input")
        if sides.dtype.kind not in "iu" or not _SHAPE.admits(shapes.at(0).shape):
            self.infer(TensorType.of(shapes.at(0)))
        plans = whole_plans(sides[:, :2], "")
        extents = plans[..., SIZE]
        require((extents > 0) & (extents <= MAX_EXTENT), f"sides must be from 1 to {MAX_EXTENT}")
        self.draw_window(plans, "HW")
        return [TensorList._of(plans[..., field].astype(np.int32)) for field in (ORIGIN, SIZE)]
