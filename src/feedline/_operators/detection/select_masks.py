import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Int64s, Int64Table, kernel
from feedline._operators.base import Operator
from feedline._operators.detection.rows import Rows, require_integers, rows_of
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._storage.tensor_list import TensorList


@kernel()
def _choose_polygons(
    ids: Int64s,
    polygons: Int64Table,
    id_counts: Int64s,
    polygon_counts: Int64s,
    vertex_counts: Int64s,
    chosen: Int64Table,
    kept_counts: Int64s,
) -> int:
    """Copy each id's polygon, with vertices counted through the batch. Returns a bad id or -1."""
    number = first_polygon = first_vertex = 0
    for sample in range(len(id_counts)):
        own = polygons[first_polygon : first_polygon + polygon_counts[sample]]
        kept_counts[sample] = 0
        for _ in range(id_counts[sample]):
            row = len(own) - 1
            while row >= 0 and own[row, 0] != ids[number]:
                row -= 1
            if row < 0 or not 0 <= own[row, 1] <= own[row, 2] <= vertex_counts[sample]:
                return number
            start, end = first_vertex + own[row, 1], first_vertex + own[row, 2]
            chosen[number, 0], chosen[number, 1], chosen[number, 2] = ids[number], start, end
            own[row, 1] = -1  # so that a repeated id fails
            kept_counts[sample] += end - start
            number += 1
        first_polygon += len(own)
        first_vertex += vertex_counts[sample]
    return -1


@kernel()
def _renumber(chosen: Int64Table, counts: Int64s, reindexes: bool, kept: Int64s) -> None:
    """List the polygons' vertices in `kept`, and point each polygon at its sample's new ones."""
    number = total = 0
    for count in counts:
        before = total
        for place in range(count):
            polygon, start = chosen[number + place], total
            for vertex in range(polygon[1], polygon[2]):
                kept[total] = vertex
                total += 1
            polygon[0] = place if reindexes else polygon[0]
            polygon[1], polygon[2] = start - before, total - before
        number += count


@register("segmentation.select_masks")
class SelectMasks(Operator):
    """Keep the polygons of some masks, in the order of their ids.

    The inputs are the wanted ids, a (mask id, first vertex, end vertex) row for each polygon, and
    a row for each vertex. The outputs are the new polygons and vertices. Where a mask has several
    polygons, only its last is kept, as in DALI.
    """

    arity = (3, 3)
    devices = ("cpu",)
    kernels = (_choose_polygons, _renumber)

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
        chosen, counts = np.empty((len(ids.values), 3), np.int64), np.empty_like(ids.counts)
        wanted, table = ids.values.astype(np.int64), polygons.values.astype(np.int64)
        sizes = ids.counts, polygons.counts, vertices.counts
        fault = _choose_polygons(wanted, table, *sizes, chosen, counts)
        if fault >= 0:
            raise SampleError(
                ids.owners[fault],
                f"the mask id {ids.values[fault]} is repeated, has no polygon, or has one whose "
                "range is outside the vertices",
            )
        sizes_kept = counts.tolist()
        self.context.resources.allowed((max(sizes_kept), vertices.values.shape[1]))
        kept = np.empty(sum(sizes_kept), np.int64)
        _renumber(chosen, ids.counts, self.reindex_masks, kept)
        return [
            Rows(chosen.astype(polygons.values.dtype), ids.counts).batch(),
            Rows(vertices.values.take(kept, 0), counts).batch(),
        ]
