import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._native.hashing import unit_draw
from feedline._native.jit import Float64Table, Int64Table, kernel
from feedline._operators.random.draws import RandomOperator
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Ints, PerSample, argument
from feedline._storage.batch import shapes_of
from feedline._storage.tensor_list import TensorList

_ARGUMENTS = ("crop_shape", "roi_start", "roi_end", "roi_shape", "in_shape")
_MAX_COORDINATE = 1 << 48
_FAULTS = (
    f"'crop_shape' and the region at 'roi_start' must be within {_MAX_COORDINATE} of zero",
    "'roi_end' is before 'roi_start'",
    "'crop_shape' is larger than the input",
    "the region at 'roi_start' is outside the input",
)


@kernel()
def _place_windows(
    key: int,
    windows: Float64Table,
    starts: Float64Table,
    ends: Float64Table,
    bounds: Float64Table,
    out: Int64Table,
) -> tuple[int, int]:
    """Returns the first sample at fault, or -1, and its fault's number. `bounds` may be empty."""
    for sample in range(len(out)):
        for axis in range(out.shape[1]):
            window = windows[sample % len(windows), axis]
            start, end = starts[sample % len(starts), axis], ends[sample % len(ends), axis]
            if max(window, abs(start), abs(end)) > _MAX_COORDINATE:
                return sample, 0
            if end < start:
                return sample, 1
            first, last = min(start, end - window), max(start, end - window)
            if len(bounds):
                bound = bounds[sample % len(bounds), axis]
                if window > bound:
                    return sample, 2
                if start < 0 or end > bound:
                    return sample, 3
                first, last = max(first, 0), min(last, bound - window)
            out[sample, axis] = first + np.floor(unit_draw(key, sample, axis) * (last - first + 1))
    return -1, 0


@register("roi_random_crop")
class RoiRandomCrop(RandomOperator):
    """Draw the start of a window that shares as much as it can with a region.

    The window stays inside the optional input, or inside `in_shape`.
    """

    family = "region"
    arity = (0, 1)
    devices = ("cpu",)
    kernels = (_place_windows,)
    reads_data = False

    crop_shape: PerSample[Ints] = argument(REQUIRED, "The window's extents.", minimum=0)
    roi_start: PerSample[Ints] = argument(REQUIRED, "Where the region begins.")
    roi_end: PerSample[Ints | None] = argument(None, "Where the region ends.")
    roi_shape: PerSample[Ints | None] = argument(None, "The region's extents instead.", minimum=0)
    in_shape: PerSample[Ints | None] = argument(None, "The extents of the data.", minimum=0)

    def check(self) -> None:
        if self.given("roi_end") == self.given("roi_shape"):
            raise ValueError("needs exactly one of 'roi_end' and 'roi_shape'")
        if self.node.inputs and self.given("in_shape"):
            raise ValueError("'in_shape' can't be given together with an input")

    def infer(self, data: TensorType | None = None) -> TensorType:
        ranks = {repr(x): len(getattr(self, x)) for x in _ARGUMENTS if x in self.node.attributes}
        for name, value in self.node.arguments.items():
            if value.type.shape.is_static:
                ranks[repr(name)] = value.type.shape.max_size or 0
        if data is not None and data.shape.rank is not None:
            ranks["the input"] = data.shape.rank
        _require_one_kind(ranks)
        return TensorType(DataType.INT64, PartialShape([max(ranks.values(), default=None)]), "")

    def run_batch(self, data: TensorList | None = None) -> TensorList:
        tables = {name: self.column(name) for name in _ARGUMENTS if self.given(name)}
        if data is not None:
            tables["input"] = shapes_of(data._samples).astype(np.float64)
        window, start, extent, *bounds = tables.values()
        if any(table.shape[1] != window.shape[1] for table in tables.values()):
            _require_one_kind({repr(name): table.shape[1] for name, table in tables.items()})
        end = extent if "roi_end" in tables else start + extent
        limits = bounds[0] if bounds else end[:0]
        out = np.empty((self.context.tick.size, window.shape[1]), np.int64)
        sample, fault = _place_windows(self.key(), window, start, end, limits, out)
        if sample >= 0:
            raise SampleError(sample, _FAULTS[fault])
        return TensorList._of(out)


def _require_one_kind(ranks: dict[str, int]) -> None:
    if len(set(ranks.values())) > 1:
        listed = ", ".join(f"{rank} in {name}" for name, rank in ranks.items())
        raise ValueError(f"the numbers of axes differ: {listed}")
