from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, is_sequence
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._storage.tensor_list import TensorList


@register("per_frame")
class PerFrame(Operator):
    """Label the first axis F, so that an argument has a value for each frame of a sequence.

    The other axes of unlabelled input are labelled `*`. No data moves.
    """

    replace: bool = argument(False, "Whether a first label other than F may be overwritten.")

    def infer(self, data: TensorType) -> TensorType:
        if data.layout is None or data.shape.rank is None:
            return TensorType(data.dtype, data.shape)
        return TensorType(data.dtype, data.shape, self._labels(data.layout, data.shape.rank))

    def run_batch(self, data: TensorList) -> TensorList:
        relabelled = TensorList(data)
        relabelled.set_layout(self._labels(data.layout(), data.ndim()))
        return relabelled

    def _labels(self, layout: str, rank: int) -> str:
        if rank == 0:
            raise ValueError("a scalar has no axis to count frames")
        if layout and not (self.replace or is_sequence(layout)):
            raise ValueError(f"the layout {layout!r} does not start with F, and 'replace' is off")
        return "F" + (layout[1:] or "*" * (rank - 1))
