import numpy as np

from feedline.ir.element_type import DataType
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import require, settled_by
from feedline.operators.random.draws import RandomOperator, fill_draws, unit_draws
from feedline.operators.registry import register
from feedline.operators.schema import REQUIRED, Ints, PerSample, argument
from feedline.storage.batch import shapes_of
from feedline.storage.tensor_list import TensorList

_ARGUMENTS = ("crop_shape", "roi_start", "roi_end", "roi_shape", "in_shape")
_MAX_COORDINATE = 1 << 48


@register("roi_random_crop")
class RoiRandomCrop(RandomOperator):
    """Draw the start of a window that shares as much as it can with a region.

    The window stays inside the optional input, or inside `in_shape`.
    """

    family = "region"
    arity = (0, 1)
    devices = ("cpu",)
    kernels = (fill_draws,)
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
        _require_one_rank(ranks)
        return TensorType(DataType.INT64, PartialShape([max(ranks.values(), default=None)]), "")

    def run_batch(self, data: TensorList | None = None) -> TensorList:
        first, last = self._own_range() if data is None else self._range(shapes_of(data._samples))
        draws = unit_draws(self.key(), range(self.context.tick.size), first.shape[1])
        return TensorList._of((first + np.floor(draws * (last - first + 1))).astype(np.int64))

    @settled_by(*_ARGUMENTS)
    def _own_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self._range(self.column("in_shape") if self.given("in_shape") else None)

    def _range(self, bounds: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest start."""
        tables = {name: self.column(name) for name in _ARGUMENTS if self.given(name)}
        ranks = {repr(name): table.shape[1] for name, table in tables.items()}
        _require_one_rank(ranks if bounds is None else {**ranks, "the input": bounds.shape[1]})
        for name, table in tables.items():
            require(np.abs(table) <= _MAX_COORDINATE, f"{name!r} is past {_MAX_COORDINATE}")
        window, start = tables["crop_shape"], tables["roi_start"]
        end = tables["roi_end"] if "roi_end" in tables else start + tables["roi_shape"]
        require(start <= end, "'roi_end' is before 'roi_start'")
        first, last = np.minimum(start, end - window), np.maximum(start, end - window)
        if bounds is None:
            return first, last
        require(window <= bounds, "'crop_shape' is larger than the input")
        require((start >= 0) & (end <= bounds), "the region at 'roi_start' is outside the input")
        return np.maximum(first, 0), np.minimum(last, bounds - window)


def _require_one_rank(ranks: dict[str, int]) -> None:
    if len(set(ranks.values())) > 1:
        listed = ", ".join(f"{rank} in {name}" for name, rank in ranks.items())
        raise ValueError(f"the numbers of axes differ: {listed}")
