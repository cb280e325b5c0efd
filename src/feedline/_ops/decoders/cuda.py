"""The step for `decode_window` on the mixed device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._codecs.budget import ALLOWANCE
from feedline._codecs.jpeg.frame import MAX_COMPONENTS
from feedline._codecs.native.windows import CODECS
from feedline._ir.graph import Node
from feedline._ops.base import Sample
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, admitted, gpu_step
from feedline._ops.decoders import staging as layout
from feedline._ops.decoders.cuda_pixels import WORD, invert_blocks, make_pixels
from feedline._ops.decoders.image import DecodeWindow, declined_in, located
from feedline._ops.geometry.plan import SIZE
from feedline._ops.schema import ImageType
from feedline._ops.step import Section, Work, Workspace, for_each
from feedline._storage.batch import BYTE, Batch, Packed, allocate
from feedline._storage.device_batch import DeviceSamples, DeviceWork
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.pool import BufferPool


class Parts(NamedTuple):
    """Arrays on the host, or the same ones on the GPU."""

    images: Any
    planes: Any
    slots: Any


class Staging:
    def __init__(
        self, pinned: BufferPool, count: int, described: tuple[Any, Any, Any, Any, bool]
    ) -> None:
        """`described` are the first arguments of `lay_out`."""
        images = np.zeros((count, layout.IMAGE_FIELDS), WORD)
        planes = np.zeros((count * MAX_COMPONENTS, layout.PLANE_FIELDS), WORD)
        slot_bytes, self.plane_bytes = layout.lay_out(*described, images, planes)
        forms: list[tuple[tuple[int, ...], np.dtype[Any]]]
        forms = [(images.shape, WORD), (planes.shape, WORD), ((slot_bytes,), BYTE)]
        self._places, end = [], 0
        for shape, dtype in forms:
            self._places.append((end, shape, dtype))
            end += math.prod(shape) * dtype.itemsize
            end += -end % layout.SLOT_ALIGNMENT
        self._buffer = pinned.empty((end,), BYTE)
        self.parts = Parts(
            *(np.ndarray(shape, dtype, self._buffer, at) for at, shape, dtype in self._places)
        )
        self.parts.images[...], self.parts.planes[...] = images, planes

    def as_pixels(self, shapes: np.ndarray) -> Packed:
        """The slots as images, for the samples that a library decodes."""
        offsets = self.parts.images[:, layout.SLOT].copy()
        return Packed(self.parts.slots, offsets, shapes, BYTE)

    def upload(self, work: DeviceWork) -> Parts:
        there = work.upload_array(self._buffer)
        return Parts(*(there.part(*place) for place in self._places))


@gpu_step("decode_window")
class MixedDecodeStep(GpuStep):
    kind = "jpeg"
    method = "entropy decoding on the CPU, IDCT and colour in CUDA kernels"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._decoder = DecodeWindow(node)
        if self._decoder.native_form is None:
            self.method = "decoding on the CPU, then one transfer"

    def queue(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        assert context.gpu is not None
        files, windows, pinned = operands[0], operands[1].as_array(), context.gpu.gpu.pinned
        (decoder := self._decoder.bind(context, {})).check_sizes(files, windows)
        shapes = windows[:, :, SIZE].astype(np.int64)
        if (measured := decoder.measure(files, windows)) is None:
            images = allocate(pinned.empty, shapes, self._decoder.dtype.numpy)
            yield from self._decode_with_library(context, files, windows, range(len(files)), images)
            work = yield from admitted(context)
            return [TensorListGPU.owning(work.upload(images), "HWC")]
        staging = yield from self._stage(context, files, windows, *measured)
        slots, declined = staging.as_pixels(shapes), declined_in(measured[0])
        yield from self._decode_with_library(context, files, windows, declined, slots)
        work = yield from admitted(context)
        return [TensorListGPU.owning(self._finish_on_gpu(work, staging, shapes), "HWC")]

    def _stage(
        self,
        context: Context,
        files: Batch,
        windows: np.ndarray,
        pictures: np.ndarray,
        needs: np.ndarray,
    ) -> Work[Staging]:
        assert context.gpu is not None
        pool, index, cache = (
            context.resources.pool,
            context.resources.index,
            context.resources.cache,
        )
        given, counter = (*located(files), pictures, windows), np.zeros(1, WORD)
        staging = Staging(context.gpu.gpu.pinned, len(files), (*given, not cache.has_limit))
        shared = *given, CODECS, index.words, cache.words, needs, staging.parts.images
        scratch_bytes = int(needs.max(where=needs <= ALLOWANCE, initial=0))

        def decode(workspace: Workspace) -> None:
            scratch = workspace.buffer("image", scratch_bytes, pool)
            layout.fill_slots(counter, *shared, staging.parts.slots, scratch)

        yield Section(decode, len(files))
        if index.folder:
            index.exchange_packs()
        return staging

    def _decode_with_library(
        self,
        context: Context,
        files: Batch,
        windows: np.ndarray,
        samples: Sequence[int],
        images: Any,
    ) -> Work[None]:
        def decode(sample: int, _: Workspace) -> None:
            inputs = [Sample(files.at(sample)), Sample(windows[sample])]
            images[sample][...] = self._decoder.run_sample(context, sample, inputs, np.empty).array

        yield from for_each(samples, decode)

    def _finish_on_gpu(
        self, work: DeviceWork, staging: Staging, shapes: np.ndarray
    ) -> DeviceSamples:
        count, most = len(shapes), staging.parts.images.max(axis=0)
        images, planes, slots = staging.upload(work)
        levels = work.empty((staging.plane_bytes,), BYTE)
        words = (x.part(0, (x.nbytes // WORD.itemsize,), WORD) for x in (slots, levels))
        work.launch(invert_blocks, most[layout.BLOCKS], count, images, planes, *words)
        output, bgr = work.allocate(shapes, BYTE), self._decoder.output_type is ImageType.BGR
        arguments = images, planes, levels, slots, bgr, output.elements()
        work.launch(make_pixels, most[layout.PIXELS], count, *arguments)
        return output
