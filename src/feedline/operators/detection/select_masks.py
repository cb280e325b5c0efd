import numpy as np

from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Operator
from feedline.operators.detection.rows import Rows, require_integers, rows_of
from feedline.operators.registry import register
from feedline.operators.schema import argument
from feedline.storage.tensor_list import TensorList


@register("segmentation.select_masks")
class SelectMasks(Operator):
    """Keep the polygons of some masks, in the order of their ids.

    The inputs are the wanted ids, a (mask id, first vertex, end vertex) row for each polygon, and
    a row for each vertex. The outputs are the new polygons and vertices. Where a mask has several
    polygons, only its last is kept, as in DALI.
    """

    arity = (3, 3)
    devices = ("cpu",)

    reindex_masks: bool = argument(False, "Whether each id becomes its place among those wanted.")

    def output_count(self) -> int:
        return 2

    def infer(
        self, ids: TensorType, polygons: TensorType, vertices: TensorType
    ) -> list[TensorType]:
        require_integers(ids.dtype, "the mask ids")
        require_integers(polygons.dtype, "the polygons")
        if not ids.shape.compatible([None]):
            raise ValueError(f"the mask ids must have one axis, not be {ids}")
        if not polygons.shape.compatible([None, 3]):
            raise ValueError(f"the polygons must be rows of 3 values, not {polygons}")
        if not vertices.shape.compatible([None, None]):
            raise ValueError(f"the vertices must have two axes, not be {vertices}")
        count, width = ids.shape.merge([None])[0], vertices.shape.merge([None, None])[1]
        return [
            TensorType(polygons.dtype, PartialShape([count, 3]), ""),
            TensorType(vertices.dtype, PartialShape([None, width]), ""),
        ]

    def run_batch(self, *batches: TensorList) -> list[TensorList]:
        ids, polygons, vertices = map(rows_of, batches, ("the ids", "the polygons", "the vertices"))
        is_usual = ids.values.dtype == polygons.values.dtype == np.int32
        shapes = [batch.ndim() for batch in batches], polygons.values.shape[1:]
        if not is_usual or shapes != ([1, 2, 2], (3,)):
            self.infer(*(TensorType.of(batch.at(0)) for batch in batches))
        owners, chosen = ids.owners, polygons.values[_polygons_of(ids, polygons)]
        firsts, ends = chosen[:, 1:].astype(np.int64).T
        ids.require(
            (firsts >= 0) & (firsts <= ends) & (ends <= vertices.counts[owners]),
            "a polygon's range is outside the vertices",
        )
        lengths = ends - firsts
        places = np.concatenate([[0], lengths.cumsum()])
        first_ids = ids.firsts
        counts = places[first_ids + ids.counts] - places[first_ids]
        self.context.resources.allowed((int(counts.max()), vertices.values.shape[1]))
        shifts = firsts + vertices.firsts[owners] - places[:-1]
        kept = vertices.values.take(np.arange(places[-1]) + shifts.repeat(lengths), 0)
        chosen[:, 1] = places[:-1] - places[first_ids[owners]]
        chosen[:, 2] = chosen[:, 1] + lengths
        if self.reindex_masks:
            chosen[:, 0] = ids.numbers
        return [Rows(chosen, ids.counts).batch(), Rows(kept, counts).batch()]


def _polygons_of(ids: Rows, polygons: Rows) -> list[int]:
    """For each id, the last row of its sample that has it."""
    keys = zip(polygons.owners.tolist(), polygons.values[:, 0].tolist(), strict=True)
    unused = {key: row for row, key in enumerate(keys)}
    wanted = zip(ids.owners.tolist(), ids.values.tolist(), strict=True)
    rows = [unused.pop(key, -1) for key in wanted]
    if -1 in rows:
        missing = ids.values[rows.index(-1)]
        ids.require(np.array(rows) >= 0, f"the mask id {missing} is repeated or has no polygon")
    return rows
