"""A window of any tensor."""

from typing import Any

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, SampleOperator
from feedline._operators.registry import derive, register
from feedline._operators.sampling import plan
from feedline._operators.sampling.fill import check_fill_count
from feedline._operators.sampling.geometric import register_geometric
from feedline._operators.schema import Floats, argument
from feedline._operators.tensor.slice_window import UNLABELLED, SliceWindow
from feedline._operators.tensor.strided import copy_into
from feedline._operators.tensor.truncation import as_elements, truncate

_REPEATING = ("edge", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap")


class _Borders(Operator):
    out_of_bounds_policy: str = argument(
        "error",
        "What happens outside the input: fail, shrink the window, fill ('pad' or 'constant'), "
        "repeat the edge ('edge' or 'clamp'), mirror with the edge twice ('reflect' or "
        "'reflect_1001') or once ('reflect_101'), or start again ('wrap').",
        choices=["error", "trim_to_shape", "pad", "constant", *_REPEATING],
    )
    fill_values: Floats = argument((0.0,), "What to pad with: one value, or one a channel.")
    dtype: DataType | None = argument(None, "Another element type. Fractions are cut off.")


@register_geometric("slice")
class Slice(_Borders, SliceWindow):
    """Cut out a window, given by arguments or by start and shape inputs."""

    def labels_for(self, layout: str, rank: int) -> str:
        return layout or UNLABELLED * rank

    def infer(self, data: TensorType, *_: TensorType) -> Any:
        rank, dtype = data.shape.rank, self.dtype or data.dtype
        if rank is None or data.layout is None:
            return TensorType(dtype, PartialShape.dynamic(rank), data.layout)
        layout = self.labels_for(data.layout, rank)
        if data.shape.is_static and len(self.node.operands) == 1:
            plans = plan.whole_plans(np.array([data.shape.to_shape()]), layout)
            self.plan(plans, layout)
            return TensorType(dtype, PartialShape(plan.shape_of(plans[0])), data.layout)
        changed = self.window_extents(data.shape, layout)
        shape = [Dimension(changed.get(axis, old)) for axis, old in enumerate(data.shape)]
        return TensorType(dtype, PartialShape(shape), data.layout)

    def lower(self) -> Value | None:
        data = self.node.inputs[0]
        if self._is_a_crop(data.type.layout or ""):
            return self.sampled(data, dtype=self.dtype)
        borders = {name: getattr(self, name) for name in _Borders.schema}
        return derive(self.node, "take_window", data, self.planned(data), **borders)

    def _is_a_crop(self, layout: str) -> bool:
        """Whether the window lies inside an image and has all its channels, as plans expect."""
        if layout not in ("HWC", "CHW", "FHWC", "DHWC") or self.reaches_outside:
            return False
        return self.known("axes") and layout.index("C") not in self.axis_table(layout)


@register("take_window", public=False)
class TakeWindow(_Borders, SampleOperator):
    """Copy the window that a plan has, which may reach outside the input."""

    arity = (2, 2)

    def infer(self, data: TensorType, _: TensorType) -> TensorType:
        shape = PartialShape.dynamic(data.shape.rank)
        return TensorType(self.dtype or data.dtype, shape, data.layout)

    def run(self, data: Sample, plans: Sample) -> np.ndarray:
        starts, sizes = plans.array[:, [plan.ORIGIN, plan.SIZE]].T.astype(np.int64).tolist()
        values = data.array
        out = self.output(sizes, self.dtype.numpy if self.dtype else values.dtype)
        if not out.size:
            return out
        repeats = self.out_of_bounds_policy in _REPEATING
        places: list[Any] = [slice(None)] * out.ndim
        for axis, (start, size, extent) in enumerate(zip(starts, sizes, values.shape, strict=True)):
            low, high = (min(max(end, 0), extent) for end in (start, start + size))
            if repeats and high - low < size:
                values = values.take(self._sources(np.arange(start, start + size), extent), axis)
            else:
                values = values[(*(slice(None),) * axis, slice(low, high))]
                places[axis] = slice(max(-start, 0), max(-start, 0) + high - low)
        if values.size < out.size:
            self._fill(out, data.layout)
        inside = out[(*places, ...)]
        if values.dtype == out.dtype:
            copy_into(inside, values)
        else:
            truncate(values, inside)
        return out

    def nothing_to_repeat(self) -> str:
        return f"'out_of_bounds_policy' is {self.out_of_bounds_policy!r}, but the input is empty"

    def _sources(self, positions: np.ndarray, extent: int) -> np.ndarray:
        policy = self.out_of_bounds_policy
        if extent == 0:
            raise ValueError(self.nothing_to_repeat())
        if policy in ("edge", "clamp"):
            return positions.clip(0, extent - 1)
        if policy == "wrap":
            return positions % extent
        period = max(2 * extent - 2, 1) if policy == "reflect_101" else 2 * extent
        turned = positions % period
        return np.where(turned < extent, turned, period - turned - (policy != "reflect_101"))

    def _fill(self, out: np.ndarray, layout: str) -> None:
        values = self.fill_values or (0.0,)
        check_fill_count(values, out.shape[layout.index("C")] if "C" in layout else 1)
        fill = as_elements(values, out.dtype)
        after = len(layout) - 1 - layout.index("C") if len(values) > 1 else 0
        copy_into(out, np.broadcast_to(fill.reshape(-1, *[1] * after), out.shape))
