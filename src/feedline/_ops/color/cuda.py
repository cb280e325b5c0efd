"""Colour matrices and lookup tables on a GPU. A pixel takes all its matrices in registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._devices.dialect import cuda, device_kernel, device_routine
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import is_sequence
from feedline._ops.color.level_maps import LookupTable
from feedline._ops.color.matrix import ColorMatrix
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, fits_float32, gpu_step, range_of, stored
from feedline._ops.structure.cuda import LENGTH, SOURCE, TARGET, launch_on_elements
from feedline._ops.tensor.cuda_gather import as_bits
from feedline._storage.batch import Batch, shapes_of
from feedline._storage.device_batch import DeviceWork
from feedline._storage.device_tensors import TensorListGPU

# A run is the pixels that share their matrices: a sample, or one of its frames.
_SOURCE, _TARGET, _PIXELS = range(3)
_MIXES, _ROUNDS, _LOW, _HIGH = range(4)
_RGB = 3


@device_routine
def _mixed(row: Any, red: Any, green: Any, blue: Any) -> Any:
    return row[3] + red * row[0] + green * row[1] + blue * row[2]


@device_routine
def _through_stage(matrix: Any, setting: Any, red: Any, green: Any, blue: Any) -> Any:
    if setting[_MIXES]:
        first = _mixed(matrix[0], red, green, blue)
        second = _mixed(matrix[1], red, green, blue)
        third = _mixed(matrix[2], red, green, blue)
    else:
        factor, term = matrix[0, 0], matrix[0, 3]
        first, second, third = red * factor + term, green * factor + term, blue * factor + term
    limits = int(setting[_ROUNDS]), setting[_LOW], setting[_HIGH]
    return stored(first, limits), stored(second, limits), stored(third, limits)


@device_kernel
def _apply_matrices(
    source: Any, target: Any, runs: Any, matrices: Any, settings: Any, read: int, written: int
) -> None:
    """`read` and `written` are the values in a pixel: 1 or 3."""
    first_pixel, first_run = cuda.grid(2)
    pixel_stride, run_stride = cuda.gridsize(2)
    for run in range(first_run, len(runs), run_stride):
        source_start, target_start = runs[run, _SOURCE], runs[run, _TARGET]
        for pixel in range(first_pixel, runs[run, _PIXELS], pixel_stride):
            at = source_start + pixel * read
            red = green = blue = np.float32(source[at])
            if read == _RGB:
                green, blue = np.float32(source[at + 1]), np.float32(source[at + 2])
            for stage in range(len(settings)):
                matrix = matrices[run, stage]
                red, green, blue = _through_stage(matrix, settings[stage], red, green, blue)
            at = target_start + pixel * written
            target[at] = red
            if written == _RGB:
                target[at + 1] = green
                target[at + 2] = blue


@gpu_step("color_matrix")
class ColorStep(GpuStep):
    """Leaves a faulty batch to the CPU, which words the error and finds the sample to blame."""

    kind = "color"
    _operator: ColorMatrix

    @classmethod
    def takes(cls, node: Node) -> bool:
        elements = [node.inputs[0].type.dtype, *(x.dtype for x in node.attributes["stages"])]
        return all(each is None or fits_float32(each.numpy) for each in elements)

    def launch(
        self, context: Context, work: DeviceWork, operands: Sequence[Any]
    ) -> Sequence[Batch] | None:
        images, *rows = operands
        source, counts = images.samples, _run_counts(images, rows)
        try:
            layout, dtype, _, mixed = self._operator.setup(
                source.dtype, images.ndim(), images.layout()
            )
        except ValueError:
            return None
        read, written = mixed or (1, 1)  # where no stage mixes channels, each value is a pixel
        shapes = source.shapes.copy()
        if (
            counts is None
            or not fits_float32(source.dtype)
            or (mixed and (shapes[:, -1] != read).any())
        ):
            return None
        if mixed:
            shapes[:, -1] = written
        context.resources.allowed(shapes[shapes.prod(axis=1).argmax()].tolist())
        target = work.allocate(shapes, dtype)

        owners = np.arange(len(counts)).repeat(counts)
        frames = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        pixels = (source.sizes() // (read * counts))[owners]
        source_starts = source.starts()[owners] + frames * pixels * read
        target_starts = target.starts()[owners] + frames * pixels * written
        runs = np.stack([source_starts, target_starts, pixels], axis=1)
        tables = self._tables([_by_run(each, owners, frames) for each in rows], source.dtype)

        arguments = source.elements(), target.elements(), runs, *tables, read, written
        work.launch(_apply_matrices, pixels.max(), len(runs), *arguments)
        return [TensorListGPU.owning(target, layout)]

    def _tables(
        self, rows: Sequence[np.ndarray], dtype: np.dtype[Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matrices by run and stage, and the settings of each stage."""
        matrices, settings = [], []
        for stage, table in zip(self._operator.stages, rows, strict=True):
            matrices.append(stage.matrices(table, dtype))
            if stage.channels:
                matrices[-1][..., stage.channels[0] : _RGB] = 0  # grey is in the first alone
            dtype = stage.dtype.numpy if stage.dtype else dtype
            settings.append((stage.channels is not None, *range_of(dtype)))
        return np.stack(matrices, axis=1), np.array(settings, np.float32)


def _run_counts(images: Any, rows: Sequence[Batch]) -> np.ndarray | None:
    """How many runs each sample has, or None if the frames and their arguments don't agree."""
    by_frame = [shapes_of(each.samples)[:, 0] for each in rows if is_sequence(each.layout())]
    ones = np.ones(len(images), np.int64)
    if not is_sequence(images.layout()):
        return None if by_frame else ones
    frames = images.samples.shapes[:, 0]
    if not (frames.all() and all(((given == 1) | (given == frames)).all() for given in by_frame)):
        return None
    return frames if by_frame else ones


def _by_run(rows: Batch, owners: np.ndarray, frames: np.ndarray) -> np.ndarray:
    if not is_sequence(rows.layout()):
        return rows.as_array()[owners]
    given = shapes_of(rows.samples)[:, 0]
    firsts = given.cumsum() - given
    return np.concatenate(list(rows.samples))[firsts[owners] + frames % given[owners]]


@device_kernel
def _look_up(source: Any, target: Any, runs: Any, table: Any) -> None:
    """The indices are unsigned, so a negative one is past the table and takes its last entry."""
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    last = np.uint64(len(table) - 1)
    for sample in range(first_sample, len(runs), sample_stride):
        for item in range(first_item, runs[sample, LENGTH], item_stride):
            index = np.uint64(source[runs[sample, SOURCE] + item])
            target[runs[sample, TARGET] + item] = table[min(index, last)]


@gpu_step("lookup_table")
class LookupStep(GpuStep):
    kind = "color_lookup"
    _operator: LookupTable

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (batch,) = operands
        source = batch.samples
        try:
            self._operator.infer(TensorType(batch.dtype))
        except ValueError as error:
            raise SampleError(0, str(error)) from None
        table = self._operator.table_for(source.dtype)
        target = work.allocate(source.shapes, table.dtype)
        launch_on_elements(work, _look_up, source, target, as_bits(table))
        return [TensorListGPU.owning(target, batch.layout())]
