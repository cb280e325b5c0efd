"""The image decoders. Each decodes the whole image, until a pass narrows that to what is used."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from feedline._codecs import images
from feedline._codecs.native import picture
from feedline._codecs.native import windows as codec
from feedline._codecs.native.picture import DONE, PICTURE, Box, Pictures
from feedline._codecs.native.windows import CODECS
from feedline._ir.errors import PipelineError, SampleError
from feedline._ir.graph import Node, Value
from feedline._ir.shape import DimensionLike, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native import bands, recording
from feedline._native.jit import (
    Bytes,
    Float64Cube,
    Float64Table,
    Int64s,
    Int64Table,
    inlined,
    kernel,
)
from feedline._native.memory import address_of, array_at
from feedline._ops.base import Operator, Sample, SampleOperator, Stage
from feedline._ops.context import Context
from feedline._ops.decoders import bytes_of, require_bytes
from feedline._ops.geometry import plan
from feedline._ops.geometry.crop import CropWindow, RandomWindow
from feedline._ops.geometry.geometric import Geometric, plan_type, register_geometric
from feedline._ops.geometry.plan import HIGH, ORIGIN, SIZE, keep_whole
from feedline._ops.geometry.slice import SliceWindow
from feedline._ops.registry import derive, register
from feedline._ops.schema import ImageType, argument
from feedline._ops.stages import ADDRESS, Inputs, input_of, sample_kernel
from feedline._ops.step import Step
from feedline._storage.batch import Batch, addresses_of

_COLOR_MODES = {
    ImageType.RGB: images.ColorMode.RGB,
    ImageType.BGR: images.ColorMode.BGR,
    ImageType.GRAY: images.ColorMode.GRAY,
    ImageType.YCbCr: images.ColorMode.YCBCR,
    ImageType.ANY_DATA: images.ColorMode.ANY,
}
_AS_STORED = 0  # as a number of channels
_CHANNEL_COUNTS = {ImageType.GRAY: 1, ImageType.ANY_DATA: _AS_STORED}
_CHANNELS = {ImageType.GRAY: "1", ImageType.ANY_DATA: "1.."}

_DECODER_HINTS = """
    affine cache_batch_copy cache_debug cache_threshold cache_type
    device_memory_padding device_memory_padding_jpeg2k host_memory_padding
    host_memory_padding_jpeg2k hw_decoder_load hybrid_huffman_threshold jpeg_fancy_upsampling
    memory_stats preallocate_height_hint preallocate_width_hint split_stages use_chunk_allocator
    use_fast_idct
"""

_LABELS = tuple(map(ord, "HWC"))
_USUAL_COMPRESSION, _FEW_VALUES = 256, 1 << 24


def header_of(node: Node, color: ImageType, upright: bool) -> Value:
    """The plan that keeps all of each image whose file is the node's first input."""
    file = node.inputs[0]
    return derive(
        node, "image_header", file, device="cpu", output_type=color, adjust_orientation=upright
    )


def located(files: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The address and the size of each file, for kernels."""
    sizes = files.shapes()
    if sizes.shape[1] != 1 or files.dtype is not DataType.UINT8:
        require_bytes(TensorType(files.dtype, PartialShape.dynamic(files.ndim())))
    return addresses_of(files.samples), sizes


def _with_codecs(count: int, read: Callable[[np.ndarray], int]) -> tuple[np.ndarray, list[int]]:
    """The pictures that a kernel fills in, and those that it counts as declined."""
    if not read(pictures := np.empty(count, PICTURE)):
        return pictures, []
    recording.give_up()
    if len(missing := pictures["codec"][pictures["outcome"] == picture.NOT_LOADED]):
        codec.load_codecs(missing)
        read(pictures)
    return pictures, declined_in(pictures)


def read_native_headers(files: Batch, channels: int, upright: bool) -> tuple[np.ndarray, list[int]]:
    """A plan that keeps each whole image, but for the files that are listed as declined."""
    plans = np.empty((len(files), 3, plan.FIELD_COUNT))
    arguments = (*located(files), CODECS, channels, upright, plans)
    return plans, _with_codecs(len(files), lambda pictures: read_shapes(pictures, *arguments))[1]


def declined_in(pictures: np.ndarray) -> list[int]:
    return np.flatnonzero(pictures["outcome"] != DONE).tolist()


class ColorArguments(Operator):
    output_type: ImageType = argument(ImageType.RGB, "The colour space. Alpha is dropped.")
    adjust_orientation: bool = argument(True, "Turn the image upright as its EXIF data says.")


class DecodeArguments(ColorArguments):
    dtype: DataType = argument(DataType.UINT8, "The element type. Values span its whole range.")
    palette_indices: bool = argument(
        False, "For masks: give a palette's indices, or a grey image's values, with no scaling."
    )

    @property
    def color_space(self) -> ImageType:
        """The space whose number of channels the output has."""
        return ImageType.GRAY if self.palette_indices else self.output_type

    def class_index_outputs(self) -> Sequence[int]:
        return [0] if self.palette_indices else []

    @property
    def native_form(self) -> int | None:
        """None if only the libraries give such images."""
        if self.dtype is not DataType.UINT8 or self.color_space is ImageType.YCbCr:
            return None
        is_bgr = self.output_type is ImageType.BGR
        return (
            picture.INDICES
            if self.palette_indices
            else picture.BLUE_FIRST
            if is_bgr
            else picture.PLAIN
        )

    def decoded_type(self, file: TensorType, sides: str = "1..") -> TensorType:
        require_bytes(file)
        if self.palette_indices and self.given("output_type") and self.output_type not in _CHANNELS:
            raise ValueError(
                f"'palette_indices' gives one channel, but 'output_type' is {self.output_type.name}"
            )
        channels = _CHANNELS.get(self.color_space, "3")
        return TensorType(self.dtype, PartialShape([sides, sides, channels]), "HWC")


@register("image_header", public=False)
class ImageHeader(ColorArguments, SampleOperator):
    """The plan that keeps all of an image which is yet to be decoded."""

    blames_data = True
    fuses = False

    def infer(self, _: TensorType) -> TensorType:
        return plan_type(3)

    def run(self, file: Sample) -> Sample:
        return Sample(plan.whole_plans(np.array(self.shape_in(bytes_of(file))), "HWC"))

    def shape_in(self, content: np.ndarray) -> tuple[int, int, int]:
        try:
            header = images.read_header(content)
        except images.MissingDecoder as error:  # a ValueError would blame the data
            raise PipelineError(str(error)) from None
        return header.shape(_COLOR_MODES[self.output_type], self.adjust_orientation)

    def own_step(self) -> Step:
        return _HeaderStep(self)


class _HeaderStep(Step):
    """The native codecs read what headers they can, and the libraries all others."""

    method, replays = "kernel", True

    def __init__(self, header: ImageHeader) -> None:
        self.node, self._header = header.node, header
        self._options = _CHANNEL_COUNTS.get(header.output_type, 3), header.adjust_orientation

    def run(self, context: Context, operands: Sequence[Batch]) -> Sequence[Batch]:
        (files,) = operands
        (plans, declined), shapes = read_native_headers(files, *self._options), []
        if not declined:
            return [Batch(plans)]
        for index in declined:
            try:
                shapes.append(self._header.shape_in(files.at(index)))
            except (ValueError, PipelineError) as error:
                is_mistake = isinstance(error, PipelineError)
                raise SampleError(index, str(error), is_mistake=is_mistake) from None
        plans[declined] = plan.whole_plans(np.array(shapes), "HWC")
        return [Batch(plans)]


@register("decode_window", public=False)
class DecodeWindow(DecodeArguments, SampleOperator):
    """Decode the rows and columns that a plan, which is a plain crop, keeps."""

    arity = (2, 2)
    blames_data = replays = True

    def data_inputs(self) -> range:
        return range(0)

    def infer(self, file: TensorType, _: TensorType) -> TensorType:
        return self.decoded_type(file, sides="?")

    def run(self, file: Sample, window: Sample) -> Sample:
        top, left, _ = map(int, window.array[:, ORIGIN].tolist())
        height, width, channels = shape = plan.shape_of(window.array)
        content, resources, dtype = bytes_of(file), self.context.resources, self.dtype.numpy
        color = images.ColorMode.INDICES if self.palette_indices else _COLOR_MODES[self.output_type]
        decode = functools.partial(
            images.decode_image,
            content,
            color=color,
            dtype=dtype,
            adjust_orientation=self.adjust_orientation,
            max_pixels=resources.max_image_pixels,
        )
        whole, sides = None, map(int, window.array[:2, HIGH].tolist())
        with suppress(images.ImageError):  # what is wrong may lie outside the window
            form = f"{color.name} {self.adjust_orientation}"
            whole = resources.cache.through(content, form, (*sides, channels), dtype, decode)
        if whole is None:
            pixels = decode(region=(top, left, top + height, left + width))
        else:
            pixels = whole[top : top + height, left : left + width].copy()
        if pixels.shape != shape:
            raise ValueError("the image is not of the size that its header declares")
        return Sample(pixels, "HWC")

    def prepare(self, files: Batch, plans: Batch) -> Stage:  # type: ignore[override]
        """The native codecs take what they can, and leave other files to `run`."""
        windows, resources = plans.as_array(), self.context.resources
        self.check_sizes(files, windows)
        plan.shapes_of(windows, shapes := np.empty((len(files), 3), np.int64))
        stage = Stage(None, shapes, self.dtype.numpy, "HWC")
        if (measured := self.measure(files, windows)) is None:
            return stage
        (pictures, scratch), index = measured, resources.index
        call = decode_window.with_tables(
            pictures, windows, CODECS, index.words, resources.cache.words
        )
        finish = index.exchange_packs if index.folder else None
        return stage._replace(
            call=call, scratch=scratch, overruns=True, finish=finish, gives_bands=True
        )

    def measure(self, files: Batch, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each file's picture and its bytes of scratch, unless the native codecs take none."""
        if (form := self.native_form) is None:
            return None
        scratch, cache = np.empty(len(files), np.int64), self.context.resources.cache.words
        arguments = (
            *located(files),
            CODECS,
            self.adjust_orientation,
            form,
            windows,
            cache,
            scratch,
        )
        pictures, declined = _with_codecs(len(files), lambda x: measure_windows(x, *arguments))
        return (pictures, scratch) if len(declined) < len(files) else None

    def check_sizes(self, files: Batch, windows: np.ndarray) -> None:
        """Refuse an image that is too large, or too short, before memory is set aside for it."""
        limit, sizes, index = self.context.resources.max_image_pixels, files.shapes(), -1
        while (index := first_doubtful(windows, sizes, index + 1, limit)) < len(sizes):
            recording.give_up()
            try:
                images.check_size(files.at(index), limit)
            except ValueError as error:
                raise SampleError(index, str(error)) from None


class _Decoder(DecodeArguments):
    devices = ("cpu", "mixed")
    hints = Operator.hints | set(_DECODER_HINTS.split())

    cache_size: int = argument(
        0, "Megabytes for the pipeline's `decoded_cache_limit`, if that is not given.", minimum=0
    )

    def decoded(self) -> Value:
        file = self.node.inputs[0]
        header = header_of(self.node, self.color_space, self.adjust_orientation)
        form = {**header.node.attributes, "palette_indices": self.palette_indices}
        return derive(self.node, "decode_window", file, header, dtype=self.dtype, **form)


@register("decoders.image")
class Image(_Decoder):
    """Decode JPEG, PNG, TIFF, BMP, WebP, PNM, JPEG 2000, GIF, AVIF or HEIC files to HWC images."""

    def infer(self, file: TensorType) -> TensorType:
        return self.decoded_type(file)

    def lower(self) -> Value:
        return self.decoded()


class _WindowDecoder(_Decoder, Geometric):
    def infer(self, file: TensorType, *others: TensorType) -> TensorType:
        return super().infer(self.decoded_type(file), *others)

    def lower(self) -> Value | None:
        return self.sampled(self.decoded())


@register_geometric("decoders.image_crop")
class ImageCrop(_WindowDecoder, CropWindow):
    """Decode a window of a given size from each image."""


@register_geometric("decoders.image_slice")
class ImageSlice(_WindowDecoder, SliceWindow):
    """Decode a window of each image, given by arguments or by start and shape inputs."""

    def sliced_axes(self, layout: str) -> str:
        return "HW"


@register_geometric("decoders.image_random_crop")
class ImageRandomCrop(_WindowDecoder, RandomWindow):
    """Decode a window of random area, aspect and position from each image."""

    plans_by_kernels = True

    def check(self) -> None:
        self.check_window()

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        return {}

    def plan(self, plans: np.ndarray, layout: str) -> None:
        self.draw_window(plans, layout)


@register("peek_image_shape")
class PeekImageShape(Operator):
    """Give the height, width and channels that each file would decode to, from its header."""

    devices = ("cpu",)

    image_type: ImageType = argument(ImageType.RGB, "The colour space it would be decoded to.")
    adjust_orientation: bool = argument(True, "Whether it would be turned upright.")
    dtype: DataType = argument(DataType.INT64, "The element type of the extents.")

    def infer(self, file: TensorType) -> TensorType:
        require_bytes(file)
        return TensorType(self.dtype, PartialShape([3]), "")

    def lower(self) -> Value:
        header = header_of(self.node, self.image_type, self.adjust_orientation)
        return derive(self.node, "extents", header, dtype=self.dtype)


@inlined
def box_of(window: Float64Table) -> Box:
    top, left = int(window[0, ORIGIN]), int(window[1, ORIGIN])
    return Box(top, left, top + int(window[0, SIZE]), left + int(window[1, SIZE]))


@kernel()
def read_shapes(
    pictures: Pictures,
    files: Int64s,
    sizes: Int64Table,
    codecs: Int64Table,
    channels: int,
    upright: bool,
    plans: Float64Cube,
) -> int:
    """Fill in each picture, and a plan that keeps its whole image. Returns the number declined."""
    declined = 0
    for sample in range(len(files)):
        data, own = array_at(files[sample], sizes[sample, 0], np.uint8), pictures[sample:]
        if codec.read_header(data, own, codecs, upright):
            height, width = codec.upright_sides(own)
            for axis, extent in enumerate((height, width, channels or own[0].channels)):
                keep_whole(plans[sample, axis], _LABELS[axis], extent)
        else:
            declined += 1
    return declined


@kernel()
def measure_windows(
    pictures: Pictures,
    files: Int64s,
    sizes: Int64Table,
    codecs: Int64Table,
    upright: bool,
    form: int,
    windows: Float64Cube,
    cache: Int64s,
    scratch: Int64s,
) -> int:
    """Fill in each picture, and its bytes of scratch. Returns the number declined."""
    declined = 0
    for sample in range(len(files)):
        data, own = array_at(files[sample], sizes[sample, 0], np.uint8), pictures[sample:]
        window, scratch[sample] = windows[sample], 0
        if codec.read_header(data, own, codecs, upright):
            own[0].outcome, own[0].depth, own[0].form = picture.DECLINED, int(window[2, SIZE]), form
            # Borrowed bytes may have changed since the window was planned.
            is_same = codec.upright_sides(own) == (int(window[0, HIGH]), int(window[1, HIGH]))
            if is_same and own[0].depth in (1, 3, own[0].channels):
                scratch[sample] = codec.scratch_bytes(data, own, codecs, box_of(window), cache)
        declined += own[0].outcome != DONE
    return declined


@kernel()
def first_doubtful(windows: Float64Cube, sizes: Int64Table, start: int, max_pixels: float) -> int:
    """The next image that is past the limit or very large for its file, or the number of them."""
    for sample in range(start, len(windows)):
        pixels = windows[sample, 0, HIGH] * windows[sample, 1, HIGH]
        plausible = max(_USUAL_COMPRESSION * sizes[sample, 0], _FEW_VALUES)
        if pixels > max_pixels or pixels * windows[sample, 2, HIGH] > plausible:
            return sample
    return len(windows)


@sample_kernel
def decode_window(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    pictures: Pictures,
    windows: Float64Cube,
    codecs: Int64Table,
    index: Int64s,
    cache: Int64s,
) -> bool:
    """A file whose data is irregular becomes declined."""
    own, (data,), box = pictures[sample:], input_of(inputs, 0, np.uint8), box_of(windows[sample])
    if own[0].outcome != DONE:
        return False
    out = array_at(address_of(target), picture.pixel_bytes(box, own[0].depth), np.uint8)
    band = inputs[1, ADDRESS] if len(inputs) > 1 else bands.NONE
    return codec.decode_window(data, own, codecs, box, (index, cache), out, scratch, band)
