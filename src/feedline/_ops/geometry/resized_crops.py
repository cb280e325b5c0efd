"""Resizes that also crop, and the resize of any axes."""

from collections.abc import Mapping, Sequence

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import Dimension, DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import require
from feedline._ops.geometry import plan
from feedline._ops.geometry.crop import CropWindow, RandomWindow
from feedline._ops.geometry.geometric import MAX_SIDE, register_geometric, spatial_axes
from feedline._ops.geometry.resize import (
    MAX_OVERHANG,
    MODES,
    ROUNDINGS,
    ImageResizing,
    Resampling,
    Resizing,
)
from feedline._ops.geometry.sample import Sampler
from feedline._ops.registry import derive, register
from feedline._ops.schema import REQUIRED, Floats, Ints, PerSample, argument
from feedline._ops.tensor.axes import axis_columns

_SIZE_ARGUMENTS = ("sizes", "scales")
_NO_LABEL = "\0"  # as a plan stores it


@register_geometric("random_resized_crop")
class RandomResizedCrop(RandomWindow, Resampling):
    """Resize a window of random area, aspect and position to a fixed size."""

    size: Ints = argument(REQUIRED, "The output's (height, width), or one side of both.", minimum=1)

    def check(self) -> None:
        self.check_window()
        if len(self.size) not in (1, 2):
            raise ValueError(f"'size' needs 1 or 2 values, not {len(self.size)}")
        if max(self.size) > MAX_SIDE:
            raise ValueError(f"'size' is past the limit of {MAX_SIDE} a side")

    def extents(self, image: TensorType) -> Mapping[str, int]:
        return {"H": self.size[0], "W": self.size[-1]}

    @property
    def plans_by_kernels(self) -> bool:
        return not self.node.arguments

    def plan(self, plans: np.ndarray, layout: str) -> None:
        self.draw_window(plans, layout)
        axes = np.array([layout.index("H"), layout.index("W")])
        sizes = np.array([[self.size[0], self.size[-1]]], np.float64)
        self.stretch_to(plans, axes, sizes, ["size"])


@register_geometric("resize_crop_mirror")
class ResizeCropMirror(ImageResizing, CropWindow):
    """Resize, cut a window out of the result and mirror it. Only the window is computed.

    A window larger than the result reads past the resized region, and repeats the input's edges.
    """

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

    plans_by_kernels = False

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


@register("sample_axes", public=False)
class AxisSampler(Sampler):
    """`sample` for plans that may resize channels or have no labels, unlike those of images."""

    filters_channels = True


@register_geometric("tensor_resize")
class TensorResize(Resizing):
    """Resample any axes of a tensor, to given sizes or by given factors."""

    sizes: PerSample[Floats | None] = argument(None, "The new extent of each listed axis.")
    scales: PerSample[Floats | None] = argument(None, "Each new extent over the whole old one.")
    axes: Ints | None = argument(None, "The listed axes, by number. All are listed by default.")
    axis_names: str | None = argument(None, "The listed axes, by label.")
    size_rounding: str = argument("round", "How an extent becomes whole.", choices=ROUNDINGS)
    alignment: PerSample[Floats] = argument(
        (0.5,), "The point that stays where an extent is rounded, from 0 at the start to 1."
    )

    def check(self) -> None:
        super().check()
        self.exclusive(*_SIZE_ARGUMENTS)
        self.exclusive("axes", "axis_names")
        if not any(map(self.given, _SIZE_ARGUMENTS)):
            raise ValueError("needs 'sizes' or 'scales'")

    def labels_for(self, layout: str, rank: int) -> str:
        return layout or _NO_LABEL * rank

    def infer(self, data: TensorType, *_: TensorType) -> TensorType:
        dtype, rank = self.dtype or data.dtype, data.shape.rank
        if rank is None or data.layout is None:
            return TensorType(dtype, PartialShape.dynamic(rank), data.layout)
        layout, shape = self.labels_for(data.layout, rank), list(data.shape)
        axes = self._listed_axes(layout).tolist()
        is_fixed = len(self.node.operands) == 1
        is_absolute = self.mode in MODES[:2] and self.sizes and all(self.sizes)
        if is_fixed and (is_absolute or all(shape[axis].is_static for axis in axes)):
            extents = [[each.get_length() if each.is_static else 1 for each in shape]]
            plans = plan.whole_plans(np.array(extents), layout)
            self.plan(plans, layout)
            sizes = [Dimension(size) for size in plan.shape_of(plans[0])]
        else:
            sizes = [Dimension()] * rank
        shape = [sizes[axis] if axis in axes else old for axis, old in enumerate(shape)]
        return TensorType(dtype, PartialShape(shape), data.layout)

    def plan(self, plans: np.ndarray, layout: str) -> None:
        axes = self._listed_axes(layout)
        whole = plans.copy()
        self.select_region(plans, axes)
        if self.given("sizes"):
            requests = axis_columns(self, "sizes", len(axes), "resized")
        else:
            requests = (
                axis_columns(self, "scales", len(axes), "resized") * plans[:, axes, plan.HIGH]
            )
        rounding = ROUNDINGS.index(self.size_rounding)
        alignments = axis_columns(self, "alignment", len(axes), "resized")
        if not ((alignments >= 0) & (alignments <= 1)).all():
            raise ValueError("'alignment' must be from 0 to 1")
        sizing = np.ascontiguousarray(requests), self.limits(len(axes)), MODES.index(self.mode)
        self.resize_to(plans, axes, sizing, _SIZE_ARGUMENTS, rounding, alignments)
        # An axis that stays as it is, such as the channels, must not be blurred.
        is_kept = (plans[..., plan.SIZE] == whole[..., plan.SIZE]) & (plans[..., plan.STEP] == 1)
        is_kept &= plans[..., plan.ORIGIN] == 0
        plans[is_kept] = whole[is_kept]

    def lower(self) -> Value:
        data = self.node.inputs[0]
        if self._keeps_channels(data.type):
            return self.resampled()
        plans = self.planned(data)
        return derive(self.node, "sample_axes", data, plans, dtype=self.dtype, resamples=True)

    def _keeps_channels(self, data: TensorType) -> bool:
        """Whether the input can't be taken for an 8-bit image with channels that it resizes."""
        if data.dtype not in (None, DataType.UINT8) or data.layout not in (None, "", "HWC"):
            return True
        return data.layout == "HWC" and 2 not in self._listed_axes("HWC")

    def _listed_axes(self, layout: str) -> np.ndarray:
        rank = len(layout)
        name = "axis_names" if self.axis_names else "axes"
        axes: Sequence[int] = [layout.find(label) for label in self.axis_names or ""]
        axes = axes or [axis + rank if axis < 0 else axis for axis in self.axes or range(rank)]
        if not axes or len(set(axes) & set(range(rank))) != len(axes):
            raise ValueError(f"{name!r} must list different axes among the input's {rank}")
        return np.array(axes)
