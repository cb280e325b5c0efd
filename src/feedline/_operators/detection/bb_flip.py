import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.detection.boxes import check_boxes, read_boxes, shaped_like
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument
from feedline._storage.tensor_list import TensorList


@register("bb_flip")
class BoxFlip(Operator):
    """Mirror boxes whose coordinates are shares of the image's sides."""

    horizontal: PerSample[int] = argument(1, "Nonzero to swap left and right.")
    vertical: PerSample[int] = argument(0, "Nonzero to swap top and bottom.")
    ltrb: bool = argument(False, "Whether a box is two corners, rather than a corner and sides.")

    def infer(self, boxes: TensorType) -> TensorType:
        check_boxes(boxes)
        return boxes

    def run_batch(self, batch: TensorList) -> TensorList:
        boxes = read_boxes(batch)
        out = boxes.values.copy()
        for axis, name in enumerate(("horizontal", "vertical")):
            if self.known(name) and not getattr(self, name):
                continue
            flips = self.known(name) or boxes.spread(self.column(name)[:, 0] != 0)
            start, other = boxes.values[:, axis], boxes.values[:, axis + 2]
            with np.errstate(all="ignore"):
                np.subtract(1, other if self.ltrb else start + other, out[:, axis], where=flips)
                if self.ltrb:
                    np.subtract(1, start, out[:, axis + 2], where=flips)
        return shaped_like(boxes._replace(values=out), batch)
