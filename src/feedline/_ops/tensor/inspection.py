"""Operators that copy a sample, or tell of it."""

import os
from pathlib import Path

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Effect, Operator, Sample, Stage, require
from feedline._ops.registry import derive, register
from feedline._ops.schema import REQUIRED, Ints, PerSample, argument
from feedline._ops.tensor.axes import Stackable, each_sample
from feedline._ops.tensor.copying import copying, gathered
from feedline._ops.tensor.reshape import View
from feedline._storage.batch import Batch

_MAGIC_NUMBERS = {1: "P2", 3: "P3"}  # of the plain-text formats, by the number of channels


@register("copy")
class Copy(Stackable):
    """Copy each sample."""

    def infer(self, data: TensorType) -> TensorType:
        return data

    def run(self, data: Sample) -> Sample:
        out = self.output(self.shape_of(data), data.array.dtype)
        out[...] = data.array
        return Sample(out, data.layout)

    def prepare(self, data: Batch) -> Stage:
        return copying(data, data.shapes(), data.layout())


@register("permute_batch")
class PermuteBatch(Operator):
    """Reorder, repeat or drop the samples of the batch."""

    indices: PerSample[Ints] = argument(
        REQUIRED, "The input sample that each is. A node gives one index a sample.", minimum=0
    )

    def infer(self, data: TensorType) -> TensorType:
        return data

    def run_batch(self, data: Batch) -> Batch:
        table, size = self.column("indices").ravel(), len(data)
        if len(table) != size:
            raise ValueError(f"'indices' has {len(table)} values for a batch of {size}")
        require(table < size, f"'indices' must be less than the batch's size, {size}")
        order = table.astype(np.intp)
        sources = data.sources and list(map(data.sources.__getitem__, order.tolist()))
        return Batch(gathered(self.context.resources.pool, data, order), data.layout(), sources)


@register("get_property")
class GetProperty(Operator):
    """Give where each sample came from, or its layout, as the bytes of a string."""

    reads_data = False

    key: str = argument(REQUIRED, "The property.", choices=["source_info", "layout"])

    def infer(self, _: TensorType) -> TensorType:
        return TensorType(DataType.UINT8, PartialShape([None]), "")

    def run_batch(self, data: Batch) -> Batch:
        is_layout = self.key == "layout"
        texts = [data.layout() if is_layout else data.source_of(x) for x in range(len(data))]
        return Batch([np.frombuffer(os.fsencode(x), np.uint8).copy() for x in texts])


@register("shapes")
class Shapes(Operator):
    """Give the shape of each sample."""

    reads_data = False

    dtype: DataType = argument(DataType.INT64, "The element type of the extents.")

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(self.dtype, PartialShape([data.shape.rank]), "")

    def lower(self) -> Value:
        whole = derive(self.node, "whole", *self.node.inputs, device="cpu")
        return derive(self.node, "extents", whole, dtype=self.dtype)


@register("dump_image")
class DumpImage(View):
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

    def run_batch(self, images: Batch) -> Batch:
        each_sample(self, lambda index: self._write(index, images.at(index), images.layout()))
        return Batch(images.samples, images.layout())

    def _write(self, index: int, image: np.ndarray, layout: str) -> None:
        self.infer(TensorType.of(image, layout))
        height, width, channels = image.shape
        rows = [" ".join(map(str, row.ravel().tolist())) for row in image]
        lines = [_MAGIC_NUMBERS[channels], f"{width} {height}", "255", *rows, ""]
        try:
            Path(f"{index}-{self.suffix}-0.ppm").write_text("\n".join(lines))
        except OSError as error:
            raise ValueError(f"the image can't be written: {error}") from None
