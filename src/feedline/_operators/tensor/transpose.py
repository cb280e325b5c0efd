from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.registry import register
from feedline._operators.schema import Ints, argument
from feedline._operators.tensor.axes import fitting_layout
from feedline._operators.tensor.batchwise import Stackable
from feedline._operators.tensor.strided import copy_into


@register("transpose")
class Transpose(Stackable):
    """Put the axes in another order."""

    perm: Ints = argument((), "The input axis that each axis is. If empty, they are reversed.")
    transpose_layout: bool = argument(True, "Whether the labels move with their axes.")
    output_layout: str | None = argument(None, "The output's labels, whatever the input's are.")

    def check(self) -> None:
        if sorted(self.perm) != list(range(len(self.perm))):
            raise ValueError(f"'perm' must have each axis once, counted from 0, not {self.perm}")

    def infer(self, data: TensorType) -> TensorType:
        if data.shape.rank is None:
            return TensorType(data.dtype, PartialShape.dynamic(len(self.perm) or None))
        order = self.order(data.shape.rank)
        layout = self.labels(data.layout or "", order)
        is_known = data.layout is not None or self.output_layout is not None
        shape = PartialShape([data.shape[axis] for axis in order])
        return TensorType(data.dtype, shape, layout if is_known else None)

    def run(self, data: Sample) -> Sample:
        shape, first = self.shape_of(data), self.batch_axes
        order = self.order(len(shape))
        out = self.output([shape[axis] for axis in order], data.array.dtype)
        copy_into(out, data.array.transpose([*range(first), *(first + axis for axis in order)]))
        return Sample(out, self.labels(data.layout, order))

    def order(self, rank: int) -> Ints:
        if self.perm and len(self.perm) != rank:
            raise ValueError(f"'perm' has {len(self.perm)} values for {rank} axes")
        return self.perm or tuple(reversed(range(rank)))

    def labels(self, layout: str, order: Ints) -> str:
        if self.output_layout is not None:
            return fitting_layout("output_layout", self.output_layout, len(order))
        return "".join(layout[x] for x in order) if layout and self.transpose_layout else layout
