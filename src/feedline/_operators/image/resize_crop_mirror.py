from collections.abc import Mapping

import numpy as np

from feedline._ir.dimension import DimensionLike
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import require
from feedline._operators.image.crop_window import CropWindow
from feedline._operators.image.resampling import MAX_OVERHANG
from feedline._operators.image.resize import ImageResizing
from feedline._operators.sampling import plan
from feedline._operators.sampling.geometric import register_geometric, spatial_axes
from feedline._operators.schema import PerSample, argument


@register_geometric("resize_crop_mirror")
class ResizeCropMirror(ImageResizing, CropWindow):
    """Resize, cut a window out of the result and mirror it. Only the window is computed.

    A window larger than the result reads past the resized region, and repeats the input's edges.
    """

    kernels = (*ImageResizing.kernels, *CropWindow.kernels, plan.mirror, plan.compose)
    assumed_layouts = ImageResizing.assumed_layouts
    out_of_bounds_policy = "pad"

    mirror: PerSample[int] = argument(
        0,
        "A sum of 1 for left to right, 2 for top to bottom and 4 for front to back. As in DALI,"
        " each axis F or C that comes before the spatial ones moves these on by an axis, so 1"
        " mirrors FHWC and CHW from top to bottom. `flip` means the same in every layout.",
        minimum=0,
    )

    def check(self) -> None:
        ImageResizing.check(self)
        CropWindow.check(self)

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        sizes, layout = ImageResizing.extents(self, image), image.layout or ""
        shape = [sizes.get(label, old) for label, old in zip(layout, image.shape, strict=True)]
        resized = TensorType(image.dtype, PartialShape(shape), layout)
        return {**sizes, **CropWindow.extents(self, resized)}

    def plan(self, plans: np.ndarray, layout: str) -> None:
        resized, windows = plans.copy(), np.empty(plans.shape)
        ImageResizing.plan(self, resized, layout)
        plan.keep_outputs_whole(resized, windows)
        CropWindow.plan(self, windows, layout)
        axes = spatial_axes(layout)
        for bit, axis in enumerate(reversed(axes[: max(len(axes) - axes[0], 0)])):
            plan.mirror(windows, axis, self.column("mirror") // 2**bit % 2)
        plan.compose(resized, windows, plans)
        start = plans[..., plan.ORIGIN]
        end = start + plans[..., plan.SIZE] * plans[..., plan.STEP]
        reach = np.maximum(-np.minimum(start, end), np.maximum(start, end) - plans[..., plan.HIGH])
        require(reach <= MAX_OVERHANG, f"'crop' must be within {MAX_OVERHANG} pixels of the input")

    def lower(self) -> Value:
        return self.resampled()
