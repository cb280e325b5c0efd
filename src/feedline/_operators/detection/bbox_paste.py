import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, settled_by
from feedline._operators.detection.boxes import check_boxes, read_boxes, shaped_like
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, PerSample, argument
from feedline._storage.tensor_list import TensorList


@register("bbox_paste")
class BoxPaste(Operator):
    """Move boxes to where `paste` puts their image. Coordinates are shares of the sides."""

    devices = ("cpu",)

    ratio: PerSample[float] = argument(REQUIRED, "The canvas's sides over the image's.", minimum=1)
    paste_x: PerSample[float] = argument(0.5, "From 0 at the left to 1 at the right.")
    paste_y: PerSample[float] = argument(0.5, "From 0 at the top to 1 at the bottom.")
    ltrb: bool = argument(False, "Whether a box is two corners, rather than a corner and sides.")

    def infer(self, boxes: TensorType) -> TensorType:
        check_boxes(boxes)
        return boxes

    def run_batch(self, batch: TensorList) -> TensorList:
        boxes = read_boxes(batch)
        with np.errstate(all="ignore"):
            scales, shifts = map(boxes.spread, self._moves())
            return shaped_like(boxes._replace(values=boxes.values * scales + shifts), batch)

    @settled_by("ratio", "paste_x", "paste_y")
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        scales = 1 / self.column("ratio")
        places = self.column("paste_x"), self.column("paste_y")
        shifts = np.zeros((max(map(len, (scales, *places))), 4), np.float32)
        for axis, place in enumerate(places):
            shifts[:, axis :: 2 if self.ltrb else 4] = place * (1 - scales)
        return scales.astype(np.float32), shifts
