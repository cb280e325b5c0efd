"""Boxes and masks, drawn on a picture. Coordinates are shares of its sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

PALETTE = (
    *((255, 214, 10), (0, 229, 255), (255, 64, 129), (118, 255, 3)),
    *((255, 145, 0), (179, 136, 255), (29, 233, 182), (68, 138, 255)),
)
_MOST_SHAPES = 200
_MASK_OPACITY = 120
_FARTHEST = 8  # sides; a stray coordinate must not make a huge line


class Boxes(NamedTuple):
    corners: np.ndarray
    """Rows of left, top, right and bottom."""

    def draw(self, tile: Image.Image, share: float) -> None:
        pen = ImageDraw.Draw(tile)
        for number, box in enumerate(self.corners[:_MOST_SHAPES]):
            if points := _pixels(box.reshape(2, 2), tile):
                across, down = map(sorted, zip(*points, strict=True))
                corners = across[0], down[0], across[1], down[1]
                pen.rectangle(corners, outline=PALETTE[number % len(PALETTE)], width=2)


class Polygons(NamedTuple):
    outlines: Sequence[tuple[int, np.ndarray]]
    """The number of each one's object, and its vertices."""

    def draw(self, tile: Image.Image, share: float) -> None:
        pen = ImageDraw.Draw(tile, "RGBA")
        for number, vertices in self.outlines[:_MOST_SHAPES]:
            color = PALETTE[number % len(PALETTE)]
            if len(points := _pixels(vertices, tile)) > 1:
                pen.polygon(points, fill=(*color, _MASK_OPACITY), outline=color)


class Mask(NamedTuple):
    frames: np.ndarray
    """FHWC labels, of which 0 is the background."""

    def draw(self, tile: Image.Image, share: float) -> None:
        """`share` is how far through its clip the tile is."""
        frame = self.frames[round(share * (len(self.frames) - 1)), :, :, 0]
        rows, columns = (
            ((np.arange(wanted) + 0.5) * extent / wanted).astype(int)
            for wanted, extent in zip((tile.height, tile.width), frame.shape, strict=True)
        )
        labels = np.nan_to_num(frame[np.ix_(rows, columns)].astype(np.float64))
        labels = labels.clip(-(2**31), 2**31).round().astype(np.int64)
        colors = np.array(PALETTE, np.uint8)[(labels - 1) % len(PALETTE)]
        opacity = ((labels != 0) * _MASK_OPACITY).astype(np.uint8)
        tile.paste(Image.fromarray(colors), mask=Image.fromarray(opacity))


Mark = Boxes | Polygons | Mask


def _pixels(points: np.ndarray, tile: Image.Image) -> list[tuple[int, int]]:
    if not np.isfinite(points).all():
        return []
    scaled = points.clip(-_FARTHEST, _FARTHEST) * (tile.width - 1, tile.height - 1)
    return [(round(x), round(y)) for x, y in scaled.tolist()]
