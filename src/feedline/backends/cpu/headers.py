"""The step that reads image headers: a kernel for JPEG files, and the library for the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.backends.cpu.jpeg_kernel import AS_STORED, read_frames
from feedline.backends.step import Step
from feedline.formats.jpeg.frame import FRAME
from feedline.ir.errors import SampleError
from feedline.ir.graph import Node
from feedline.ir.shape import PartialShape
from feedline.operators.base import Sample
from feedline.operators.context import Context
from feedline.operators.decoders.primitives import ColorArguments, ImageHeader, check_encoded
from feedline.operators.enums import ImageType
from feedline.operators.sampling.plan import FIELD_COUNT
from feedline.storage.arrays import BYTE
from feedline.storage.batch import addresses_of, shapes_of
from feedline.storage.tensor_list import TensorList

_CHANNELS = {ImageType.GRAY: 1, ImageType.ANY_DATA: AS_STORED}


class Headers(NamedTuple):
    addresses: np.ndarray
    sizes: np.ndarray
    frames: np.ndarray
    plans: np.ndarray
    declined: int


def read_jpeg_headers(files: TensorList, arguments: ColorArguments) -> Headers:
    samples, count = files._samples, len(files)
    sizes = shapes_of(samples)
    if sizes.shape[1] != 1 or (samples[0] if isinstance(samples, list) else samples).dtype != BYTE:
        check_encoded(PartialShape.dynamic(files.ndim()), files.dtype)
    addresses, frames = addresses_of(samples), np.empty(count, FRAME)
    plans = np.empty((count, 3, FIELD_COUNT))
    channels, upright = _CHANNELS.get(arguments.output_type, 3), arguments.adjust_orientation
    declined = read_frames(addresses, sizes, channels, upright, frames, plans)
    return Headers(addresses, sizes, frames, plans, declined)


def unsupported(frames: np.ndarray) -> list[int]:
    return [index for index, taken in enumerate(frames["supported"].tolist()) if not taken]


class HeaderStep(Step):
    method = "kernel"

    def __init__(self, node: Node) -> None:
        self.node = node
        self._operator = ImageHeader(node)
        read_frames.load()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Sequence[TensorList]:
        (files,) = operands
        headers = read_jpeg_headers(files, self._operator)
        for index in unsupported(headers.frames) if headers.declined else ():
            try:
                headers.plans[index] = self._operator.run(Sample(files.at(index))).array
            except ValueError as error:
                raise SampleError(index, str(error)) from None
        return [TensorList._of(headers.plans)]
