from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.enums import Interpolation
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._operators.warps.warp import LINEAR, NEAREST, Warp


@register("remap")
class Remap(Warp):
    """Read each output pixel at the x and the y that the second and third inputs hold for it.

    The output has the height and width of those two maps. Everything outside the image is 0.
    """

    arity = (3, 3)

    interp: Interpolation = argument(
        LINEAR, "The filter.", choices=[NEAREST, LINEAR, Interpolation.INTERP_CUBIC]
    )
    pixel_origin: str = argument(
        "corner", "Which point of the first pixel is (0, 0).", choices=["corner", "center"]
    )

    def infer_frame(self, image: TensorType, *maps: TensorType) -> TensorType:
        result, plane = super().infer_frame(image), maps[0].shape
        if result.shape.rank is None:
            return result
        extents = list(plane)[:2] if plane.rank in (2, 3) else [None, None]
        return replace(result, shape=PartialShape([*extents, result.shape[2]]))

    def data_inputs(self) -> range:
        return range(len(self.node.inputs))

    @property
    def shift(self) -> np.float32:
        """What takes a value of a map to a position of the sampler."""
        return np.float32(0.5 if self.pixel_origin == "center" else 0)

    def map_extents(self, maps: Sequence[Sample]) -> tuple[int, ...]:
        shapes = [each.array.shape for each in maps]
        extents = shapes[0][:2]
        if len(extents) != 2 or any(shape not in (extents, (*extents, 1)) for shape in shapes):
            raise ValueError(f"the maps must be planes of one size, not {shapes[0]}, {shapes[1]}")
        return extents

    def run(self, image: Sample, *maps: Sample) -> Sample:
        extents = self.map_extents(maps)
        places = self.context.resources.pool.empty((2, *extents), np.dtype(np.float32))
        with np.errstate(over="ignore"):
            for plane, given in zip(places, maps, strict=True):
                np.add(given.array.reshape(extents), self.shift, out=plane)
        return self.warped(image, places, extents, self.interp)
