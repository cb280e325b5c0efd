"""A window of any tensor, given by its ends or extents along chosen axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.graph import Value
from feedline._ir.shape import Dimension, DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import (
    Operator,
    Sample,
    SampleOperator,
    Stage,
    require,
    settled_by,
    table_of,
)
from feedline._ops.conversion import round_half_away
from feedline._ops.geometry import plan
from feedline._ops.geometry.geometric import Geometric, register_geometric
from feedline._ops.geometry.plan import HIGH, ORIGIN, SIZE
from feedline._ops.geometry.sample import fill_channels
from feedline._ops.pasting.paste import fill_axis
from feedline._ops.registry import derive, register
from feedline._ops.schema import Floats, Ints, PerSample, argument
from feedline._ops.tensor.axes import as_elements, axis_columns, truncate
from feedline._ops.tensor.copying import copying, strides_of
from feedline._storage.batch import Batch

UNLABELLED = "?"  # stands for the label of an axis that has none

_STARTS = ("start", "rel_start")
_ENDS = ("end", "rel_end", "shape", "rel_shape")
_REPEATING = ("edge", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap")
_FARTHEST = 2.0**52  # float64 counts exactly up to here


class SliceWindow(Geometric):
    arity = (1, 3)

    axes: PerSample[Ints] = argument((1, 0), "The axes that the coordinates are for.")
    axis_names: str = argument("WH", "The same by label.")
    start: PerSample[Ints | None] = argument(None, "Where the window begins.")
    rel_start: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    end: PerSample[Ints | None] = argument(None, "Where the window ends.")
    rel_end: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    shape: PerSample[Ints | None] = argument(None, "The window's extents.", minimum=0)
    rel_shape: PerSample[Floats | None] = argument(None, "The same, as shares.", minimum=0)
    normalized_anchor: bool = argument(True, "Whether a float start input holds shares.")
    normalized_shape: bool = argument(True, "Whether a float shape input holds shares.")

    out_of_bounds_policy = "error"

    @property
    def reaches_outside(self) -> bool:
        return self.out_of_bounds_policy not in ("error", "trim_to_shape")

    def sliced_axes(self, layout: str) -> str:
        """The leading labels that a window can cut. Negative axes count back from their end."""
        return layout

    def check(self) -> None:
        self.exclusive("axes", "axis_names")
        self.exclusive(*_STARTS)
        self.exclusive(*_ENDS)
        if len(self.node.inputs) == 2:
            raise ValueError("takes the start and shape inputs together, or neither")
        named = list(filter(self.given, _STARTS + _ENDS))
        if len(self.node.inputs) == 3 and named:
            raise ValueError(f"{named[0]!r} can't be given together with start and shape inputs")

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        layout = self.sliced_axes(image.layout or "")
        return {layout[axis]: x for axis, x in self.window_extents(image.shape, layout).items()}

    def window_extents(self, shape: PartialShape, layout: str) -> dict[int, DimensionLike]:
        """What is known of the extents that change, by axis."""
        axes = self.axis_table(layout)[0].tolist() if self.known("axes") else range(len(layout))
        changed: dict[int, DimensionLike] = {
            axis: Dimension(0, -1 if self.reaches_outside else shape[axis].max_length or -1)
            for axis in axes
        }
        is_exact = not self.given("rel_start") and self.out_of_bounds_policy != "trim_to_shape"
        if self.known("axes", "shape") and self.shape is not None and is_exact:
            sizes = axis_columns(self, "shape", len(axes), "sliced")[0]
            changed |= {axis: int(size) for axis, size in zip(axes, sizes, strict=True)}
        return changed

    def plan(self, plans: np.ndarray, layout: str, *inputs: Batch) -> None:
        if all(each.is_dense_tensor() for each in (*self._fed.values(), *inputs)):
            self._plan_together(plans, layout, *inputs)
            return
        for index in range(len(plans)):  # their numbers of axes differ, so they make no table
            fed = {name: Batch([each.at(index)]) for name, each in self._fed.items()}
            own = [Batch([each.at(index)]) for each in inputs]
            try:
                self.bind(self.context, fed)._plan_together(plans[index : index + 1], layout, *own)
            except (ValueError, SampleError) as error:
                raise SampleError(index, str(error)) from None

    def _plan_together(self, plans: np.ndarray, layout: str, *inputs: Batch) -> None:
        chosen = np.arange(len(plans))[:, np.newaxis], self.axis_table(self.sliced_axes(layout))
        extent = plans[..., HIGH][chosen]
        with np.errstate(all="ignore"):  # infinities become NaN, which is outside any bounds
            start, end = self._input_ends(extent, *inputs) if inputs else self._named_ends(extent)
            start, end = round_half_away(np.array([start, end]))

        def outside(index: int) -> str:
            first, last, whole = (each[index].tolist() for each in (start, end, extent))
            spans = ", ".join(
                f"{a:.0f}:{b:.0f} of {c:.0f}" for a, b, c in zip(first, last, whole, strict=True)
            )
            named = " and ".join(map(repr, filter(self.given, _STARTS + _ENDS))) or "the inputs"
            return f"the slice ({spans}) from {named} is outside the bounds of the input"

        require((start > -_FARTHEST) & (start <= end) & (end < _FARTHEST), outside)
        if self.out_of_bounds_policy == "trim_to_shape":
            start, end = start.clip(0, extent), end.clip(0, extent)
        elif not self.reaches_outside:
            require((start >= 0) & (end <= extent), outside)
        plans[..., ORIGIN][chosen], plans[..., SIZE][chosen] = start, end - start

    @settled_by("axes")
    def axis_table(self, layout: str) -> np.ndarray:
        rank = len(layout)
        by_number = self.given("axes") or (UNLABELLED in layout and not self.given("axis_names"))
        if by_number:
            axes = self.column("axes")
            require((axes >= -rank) & (axes < rank), f"'axes' must be from {-rank} to {rank - 1}")
            axes = axes.astype(np.intp)
        elif set(self.axis_names) <= set(layout):
            axes = np.array([[layout.index(label) for label in self.axis_names]], np.intp)
        else:
            raise ValueError(f"'axis_names' is {self.axis_names!r}, but the axes are {layout!r}")
        name = "axes" if by_number else "axis_names"
        require(np.diff(np.sort(axes % rank)) > 0, f"{name!r} has an axis twice")
        return axes % rank

    def _named_ends(self, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        names = filter(self.given, _STARTS + _ENDS)
        given = {name: axis_columns(self, name, extent.shape[1], "sliced") for name in names}
        zeros = np.zeros(extent.shape)
        start, end = zeros, extent
        # Shares are float32, and only a sum of two is wider, so that ties round as in DALI.
        shares: dict[str, np.ndarray] = {
            x: y.astype(np.float32) for x, y in given.items() if x.startswith("rel_")
        }
        if shares.keys() == {"rel_start", "rel_shape"}:
            shares["rel_end"] = shares["rel_start"].astype(np.float64) + shares.pop("rel_shape")
            del given["rel_shape"]
        given |= {name: values * extent.astype(np.float32) for name, values in shares.items()}
        for name in filter(given.__contains__, _STARTS + _ENDS):
            values = given[name] + zeros  # a float64 row for each sample
            if name in _STARTS:
                start = values
            else:
                end = start + values if name.endswith("shape") else values
        return start, end

    def _input_ends(self, extent: np.ndarray, *inputs: Batch) -> tuple[np.ndarray, np.ndarray]:
        start = self._input("the start input", inputs[0], self.normalized_anchor, extent)
        shape = self._input("the shape input", inputs[1], self.normalized_shape, extent)
        return start, start + shape

    def _input(self, name: str, batch: Batch, shares: bool, extent: np.ndarray) -> np.ndarray:
        values, count = table_of(batch, name), extent.shape[1]
        if values.shape[1] != count:
            raise ValueError(f"{name} has {values.shape[1]} values for {count} axes")
        return values * (extent if shares and values.dtype.kind == "f" else np.ones_like(extent))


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
                if extent == 0:
                    raise ValueError(self.nothing_to_repeat())
                border = plan.BORDERS[self.out_of_bounds_policy]
                values = values.take(plan.bordered(start + np.arange(size), extent, border), axis)
            else:
                values = values[(*(slice(None),) * axis, slice(low, high))]
                places[axis] = slice(max(-start, 0), max(-start, 0) + high - low)
        if values.size < out.size:
            fill_channels(out, data.layout, as_elements(self.fill_values or (0.0,), out.dtype))
        truncate(values, out[(*places, ...)])
        return out

    def prepare(self, data: Batch, plans: Batch) -> Stage | None:
        table, old, layout = plans.as_array(), data.shapes(), data.layout()
        starts, shapes = (table[..., field].astype(np.int64) for field in (ORIGIN, SIZE))
        low, high = (np.minimum(np.maximum(end, 0), old) for end in (starts, starts + shapes))
        is_inside, values = (high - low == shapes).all(), self.fill_values or (0.0,)
        repeats = self.out_of_bounds_policy in _REPEATING and not is_inside
        if repeats or self.dtype not in (None, data.dtype):
            return None
        strides = strides_of(old)
        return copying(
            data,
            shapes,
            layout,
            offsets=(low * strides).sum(axis=1),
            extents=high - low,
            strides=strides,
            places=np.minimum(np.maximum(-starts, 0), shapes),
            fills=as_elements(() if is_inside else values, data.dtype.numpy),
            fill_axis=-1 if is_inside else fill_axis(len(values), shapes, layout),
        )

    def nothing_to_repeat(self) -> str:
        return f"'out_of_bounds_policy' is {self.out_of_bounds_policy!r}, but the input is empty"
