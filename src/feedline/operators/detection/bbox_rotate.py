import numpy as np

from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Operator, require, settled_by
from feedline.operators.detection.boxes import (
    BoxLayout,
    kept_boxes_type,
    kept_labels_type,
    read_boxes,
    read_labels,
)
from feedline.operators.detection.rows import Rows
from feedline.operators.registry import register
from feedline.operators.schema import REQUIRED, Floats, Ints, PerSample, argument
from feedline.storage.tensor_list import TensorList

_SLACK = 0.01  # of a pixel, so that a right angle adds no row


@register("bbox_rotate")
class BoxRotate(Operator):
    """Move boxes to where `rotate` puts their image, and cut them to the canvas.

    Labels are an optional second input and output. They are dropped with their boxes.
    """

    arity = (1, 2)
    devices = ("cpu",)

    angle: PerSample[float] = argument(REQUIRED, "In degrees, counter-clockwise.")
    input_shape: PerSample[Ints] = argument(REQUIRED, "The image's shape.", minimum=1)
    shape_layout: str = argument("HW", "The labels of that shape's first values.")
    keep_size: bool = argument(False, "Whether the canvas has the image's extents.")
    size: PerSample[Floats] = argument((), "Or the canvas's height and width.", minimum=1)
    mode: str = argument(
        "expand",
        "Whether a box grows to hold its turned self, keeps its sides, or takes the mean of both.",
        choices=("expand", "fixed", "halfway"),
    )
    bbox_layout: str = argument("xyXY", "Two corners, or one and sides.", choices=("xyXY", "xyWH"))
    bbox_normalized: bool = argument(True, "Whether coordinates are shares, rather than pixels.")
    remove_threshold: float = argument(
        0.1, "A box with less than this share of its area on the canvas is dropped.", minimum=0
    )

    def check(self) -> None:
        if self.keep_size and self._has_size:
            raise ValueError("'keep_size' and 'size' can't be given together")
        if self.remove_threshold > 1:
            raise ValueError(f"'remove_threshold' must be at most 1, not {self.remove_threshold}")
        if not {"H", "W"} <= set(self.shape_layout):
            raise ValueError(f"'shape_layout' must have H and W, not be {self.shape_layout!r}")

    def output_count(self) -> int:
        return len(self.node.inputs)

    def infer(self, boxes: TensorType, *labels: TensorType) -> list[TensorType]:
        return [kept_boxes_type(boxes), *map(kept_labels_type, labels)]

    def run_batch(self, batch: TensorList, *label_batches: TensorList) -> list[TensorList]:
        boxes, layout = read_boxes(batch), self._layout()
        labels = [read_labels(each, boxes) for each in label_batches]
        with np.errstate(all="ignore"):
            cosine, sine, image, canvas = map(boxes.spread, self._geometry())
            corners = layout.corners(boxes.values).astype(np.float64)
            starts, ends = corners[:, :2], corners[:, 2:]
            unit = image if self.bbox_normalized else 1
            centres, sides = ((starts + ends) * unit - image) / 2, (ends - starts) * unit
            centres = cosine * centres + sine * centres[:, ::-1] * (1, -1) + canvas / 2
            sides = self._turned_sides(sides, np.abs(cosine), np.abs(sine))
            np.minimum(np.maximum(centres - sides / 2, 0), canvas, out=starts)
            np.minimum(np.maximum(centres + sides / 2, 0), canvas, out=ends)
            shares = ((ends - starts) / sides).prod(1).astype(np.float32)
            kept = (shares >= self.remove_threshold) | (self.remove_threshold == 0)
            if self.bbox_normalized:
                starts /= canvas
                ends /= canvas
            moved = Rows(layout.boxes(corners), boxes.counts)
        return [rows.where(kept).batch() for rows in (moved, *labels)]

    @property
    def _has_size(self) -> bool:
        return bool(self.size) or not self.known("size")

    @settled_by()
    def _layout(self) -> BoxLayout:
        return BoxLayout(self.bbox_layout)

    @settled_by("angle", "input_shape", "size")
    def _geometry(self) -> tuple[np.ndarray, ...]:
        """The cosine, the sine, and the (width, height) of the image and of the canvas."""
        radians, shape = np.radians(self.column("angle")), self.column("input_shape")
        require(np.isfinite(radians), "'angle' must be finite")
        axes = [self.shape_layout.index(label) for label in "WH"]
        if shape.shape[1] <= max(axes):
            raise ValueError(f"'input_shape' has too few values for {self.shape_layout!r}")
        cosine, sine, image = np.cos(radians), np.sin(radians), shape[:, axes]
        if self._has_size:
            canvas = np.floor(self.column("size")[:, ::-1])
            require(np.isfinite(canvas), "'size' must be finite")
            if canvas.shape[1] != 2:
                raise ValueError(f"'size' needs 2 values, not {canvas.shape[1]}")
        elif self.keep_size:
            canvas = image
        else:
            along, across = np.abs(cosine), np.abs(sine)
            canvas = np.ceil(_spans(image, along, across) - _SLACK)
            canvas += (canvas - _nearest_sides(image, along, across)) % 2
        return cosine, sine, image, canvas

    def _turned_sides(self, sides: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        if self.mode == "expand":
            return _spans(sides, along, across)
        fixed = _nearest_sides(sides, along, across)
        return fixed if self.mode == "fixed" else (fixed + _spans(sides, along, across)) / 2


def _spans(sides: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    return along * sides + across * sides[:, ::-1]


def _nearest_sides(sides: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    return np.where(across > along, sides[:, ::-1], sides)
