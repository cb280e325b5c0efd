from collections.abc import Sequence

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.image.resize import MODES, ROUNDINGS, Resizing
from feedline._operators.registry import derive, register
from feedline._operators.sampling import plan
from feedline._operators.sampling.geometric import register_geometric
from feedline._operators.sampling.sample import Sampler
from feedline._operators.schema import Floats, Ints, PerSample, argument

_SIZE_ARGUMENTS = ("sizes", "scales")
_NO_LABEL = "\0"  # as a plan stores it


@register("sample_axes", public=False)
class AxisSampler(Sampler):
    """`sample` for plans that may resize channels or have no labels, unlike those of images."""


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
            requests = self.per_axis("sizes", len(axes))
        else:
            requests = self.per_axis("scales", len(axes)) * plans[:, axes, plan.HIGH]
        rounding = ROUNDINGS.index(self.size_rounding)
        alignments = self.per_axis("alignment", len(axes))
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
