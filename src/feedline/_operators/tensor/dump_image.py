from pathlib import Path

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Effect
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._operators.tensor.batchwise import BatchOperator
from feedline._operators.tensor.view import View
from feedline._storage.tensor_list import TensorList

_MAGIC_NUMBERS = {1: "P2", 3: "P3"}  # of the plain-text formats, by the number of channels


@register("dump_image")
class DumpImage(View, BatchOperator):
    """Pass images on, and write each to `<index>-<suffix>-0.ppm` in the working directory.

    Each batch replaces the files of the last.
    """

    effect = Effect.STATEFUL
    in_order = True

    suffix: str = argument("", "The middle of each file's name.")
    input_layout: str = argument("HWC", "The layout of the images.", choices=["HWC"])

    def check(self) -> None:
        if not set(self.suffix).isdisjoint("/\\\0"):
            raise ValueError(f"'suffix' must be part of a file's name, not {self.suffix!r}")

    def infer(self, image: TensorType) -> TensorType:
        channels = image.shape[2] if image.shape.rank == 3 else None
        fits = image.shape.rank is None or (channels and any(x in channels for x in _MAGIC_NUMBERS))
        if (
            not fits
            or image.dtype not in (None, DataType.UINT8)
            or image.layout not in (None, "", "HWC")
        ):
            raise ValueError(f"needs uint8 HWC images with 1 or 3 channels, not {image}")
        return image

    def run_batch(self, images: TensorList) -> TensorList:
        self.each_sample(lambda index: self._write(index, images.at(index), images.layout()))
        return TensorList._of(images._samples, images.layout())

    def _write(self, index: int, image: np.ndarray, layout: str) -> None:
        self.infer(TensorType.of(image, layout))
        height, width, channels = image.shape
        rows = [" ".join(map(str, row.ravel().tolist())) for row in image]
        lines = [_MAGIC_NUMBERS[channels], f"{width} {height}", "255", *rows, ""]
        try:
            Path(f"{index}-{self.suffix}-0.ppm").write_text("\n".join(lines))
        except OSError as error:
            raise ValueError(f"the image can't be written: {error}") from None
