"""A batch as the image kernel takes it, from decoded pixels or from encoded files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline._backends.cpu import jpeg_kernel
from feedline._backends.cpu.headers import located, unsupported
from feedline._backends.cpu.image_kernel import render_images
from feedline._backends.step import Section, Work, Workspace, for_each
from feedline._formats.jpeg import index as jpeg_index
from feedline._formats.jpeg.frame import FRAME
from feedline._ir.errors import SampleError
from feedline._operators.base import Sample
from feedline._operators.context import Context
from feedline._operators.decoders.primitives import DecodeWindow
from feedline._operators.enums import ImageType
from feedline._storage.batch import addresses_of
from feedline._storage.tensor_list import TensorList

_WORD = np.dtype(np.int64)


class Rendering(NamedTuple):
    """What to make of each source image, and where to put it."""

    sources: np.ndarray
    """Plans whose sizes are those of the source images. For files, they are the windows."""
    plans: np.ndarray
    coefficients: np.ndarray
    form: np.ndarray
    output: np.ndarray
    offsets: np.ndarray
    scratch_bytes: int

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self[1:6]


def render_pixels(context: Context, images: TensorList, job: Rendering) -> Work[None]:
    count, pool = len(images), context.resources.pool
    shared = (np.zeros(1, _WORD), count, addresses_of(images._samples), job.sources)

    def work(workspace: Workspace) -> None:
        render_images(*shared, *job.arguments, workspace.buffer("image", job.scratch_bytes, pool))

    yield Section(work, count)


class LibraryDecoder:
    """Decodes what the region decoder declines, a file at a time."""

    def __init__(self, decoder: DecodeWindow) -> None:
        self._decoder = decoder
        jpeg_kernel.first_too_large.load()

    def check_pixel_limit(self, context: Context, files: TensorList, windows: np.ndarray) -> None:
        """Refuse an image before memory is set aside for it. The library words the refusal."""
        index = jpeg_kernel.first_too_large(windows, float(context.resources.max_image_pixels))
        if index < len(windows):
            try:
                self.decode(context, index, files, windows)
            except ValueError as error:
                raise SampleError(index, str(error)) from None

    def decode(
        self, context: Context, index: int, files: TensorList, windows: np.ndarray
    ) -> np.ndarray:
        inputs = [Sample(files.at(index)), Sample(windows[index])]
        return self._decoder.run_sample(context, index, inputs, np.empty).array


class FileRenderer(LibraryDecoder):
    """Decodes with the region decoder what it takes, and with the libraries all else."""

    def __init__(self, decoder: DecodeWindow) -> None:
        super().__init__(decoder)
        self._has_kernel = decoder.suits_jpeg_kernels
        if self._has_kernel:
            for each in (*jpeg_kernel.KERNELS, *jpeg_index.KERNELS):
                each.load()

    def render(self, context: Context, files: TensorList, job: Rendering) -> Work[None]:
        left: Sequence[int] = range(len(files))
        if self._has_kernel:
            left = yield from self._render_jpegs(context, files, job)
        if not left:
            return
        addresses = np.zeros(len(files), _WORD)

        def decode_and_render(index: int, workspace: Workspace) -> None:
            pixels = self.decode(context, index, files, job.sources)
            addresses[index] = pixels.ctypes.data
            scratch = workspace.buffer("image", job.scratch_bytes, context.resources.pool)
            only_this = np.array([index], _WORD), index + 1
            render_images(*only_this, addresses, job.sources, *job.arguments, scratch)

        yield from for_each(left, decode_and_render)

    def _render_jpegs(self, context: Context, files: TensorList, job: Rendering) -> Work[list[int]]:
        """Returns the samples that are left to do."""
        pool, index = context.resources.pool, context.resources.index
        (addresses, sizes), frames, windows = (
            located(files),
            np.empty(len(files), FRAME),
            job.sources,
        )
        upright = self._decoder.adjust_orientation
        scratch_bytes, record_words = jpeg_kernel.measure(
            addresses, sizes, upright, windows, frames
        )
        if record_words:
            counter, fresh_words = np.zeros(1, _WORD), np.zeros(1, _WORD)
            fresh = pool.empty((record_words,), _WORD)
            bgr = self._decoder.output_type is ImageType.BGR
            shared = (counter, addresses, sizes, frames, windows, bgr)

            def work(workspace: Workspace) -> None:
                scratch = workspace.buffer("image", scratch_bytes + job.scratch_bytes, pool)
                table = index.table
                jpeg_kernel.decode_images(
                    *shared, table.slots, fresh, fresh_words, *job.arguments, scratch
                )

            yield Section(work, len(files))
            index.add(fresh[: fresh_words[0]])
        return unsupported(frames)
