"""Decoders of stored arrays and waveforms."""

import io
import itertools
import math
import zlib
from collections.abc import Sequence

import numpy as np

from feedline._codecs.audio.recording import Recording, load_library
from feedline._codecs.npy import Header, locate_array, stored_array
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.deferred import deferred
from feedline._native.jit import Int64s, kernel
from feedline._native.memory import c_function
from feedline._ops.audio.signals import Resampler, resampled_length
from feedline._ops.base import Operator, Sample, SampleOperator, Stage
from feedline._ops.conversion import convert
from feedline._ops.decoders import bytes_of, require_bytes
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Ints, PerSample, argument
from feedline._ops.tensor.axes import fitting_layout
from feedline._ops.tensor.copying import copying
from feedline._storage.batch import Batch, addresses_of

_compare_bytes = c_function("memcmp", np.int32)

imagecodecs = deferred("imagecodecs")

_WINDOW_BITS = {"deflate": -zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS, "gzip": 16 + zlib.MAX_WBITS}

RATE = TensorType(DataType.FLOAT, PartialShape([]), "")


@register("decoders.numpy")
class NumpyDecoder(SampleOperator):
    """Read the array in a .npy file. It must hold numbers or booleans; nothing is unpickled."""

    blames_data = True

    dtype: DataType | None = argument(None, "An element type to cast to.")

    def infer(self, file: TensorType) -> TensorType:
        require_bytes(file)
        return TensorType(self.dtype, layout="")

    def run(self, file: Sample) -> Sample:
        content = bytes_of(file)
        header, start = locate_real_array(content)
        stored = stored_array(header, content[start:])
        element = self.dtype.numpy if self.dtype else stored.dtype.newbyteorder("=")
        return Sample(convert(stored, self.output(stored.shape, element)))

    def prepare(self, files: Batch) -> Stage | None:
        """For row-major files of the wanted type. Files with one header have it parsed once."""
        if files.dtype is not DataType.UINT8 or files.ndim() != 1:
            return None
        located = [locate_real_array(files.at(0))]  # which raises if they are yet to be made
        firsts = np.empty(len(files), np.int64)
        sizes, addresses = files.shapes().ravel(), addresses_of(files.samples).ravel()
        find_alike(addresses, sizes, located[0][1], firsts)
        distinct = np.flatnonzero(np.bincount(firsts))
        rows = distinct.searchsorted(firsts)
        located += [locate_real_array(files.at(index)) for index in distinct[1:]]
        headers, starts = zip(*located, strict=True)
        dtype = self.dtype.numpy if self.dtype else headers[0].dtype.newbyteorder("=")
        kinds = {(each.dtype, len(each.shape), each.is_column_major) for each in headers}
        is_plain = kinds == {(dtype, len(headers[0].shape), False)} and dtype.kind != "b"
        if not is_plain or set(starts) != {starts[0]} or starts[0] % dtype.itemsize:
            return None
        shapes = np.array([each.shape for each in headers], np.int64)[rows]
        return copying(Batch(np.empty(0, dtype)), shapes, "", offsets=starts[0] // dtype.itemsize)


@kernel()
def find_alike(addresses: Int64s, sizes: Int64s, header_size: int, firsts: Int64s) -> None:
    """Give each file the first that is as long, and begins with the same bytes."""
    for file in range(len(sizes)):
        size, first = min(header_size, sizes[file]), 0
        while sizes[first] != sizes[file] or _compare_bytes(
            addresses[first], addresses[file], size
        ):
            first += 1
        firsts[file] = first


def locate_real_array(content: np.ndarray) -> tuple[Header, int]:
    header, start = locate_array(content)
    if header.dtype.kind == "c":
        raise ValueError("needs real numbers or booleans; only `readers.numpy` takes complex ones")
    return header, start


@register("decoders.inflate")
class Inflate(SampleOperator):
    """Decompress bytes. Data that is longer than the shape is refused; shorter is filled with 0.

    If chunks are given, each is decompressed alone, and they make one more axis in front.
    """

    hints = Operator.hints | {"check_output_size"}

    shape: PerSample[Ints] = argument(REQUIRED, "The shape of one chunk's output.", minimum=0)
    dtype: DataType = argument(DataType.UINT8, "The output's element type.")
    layout: str = argument("", "The labels of one chunk's output.")
    algorithm: str = argument(
        "LZ4", "The format. LZ4 is a block, with no frame.", choices=["LZ4", "lz4", *_WINDOW_BITS]
    )
    chunk_offsets: PerSample[Ints | None] = argument(
        None, "Where each chunk begins, if not where the last one ends.", minimum=0
    )
    chunk_sizes: PerSample[Ints | None] = argument(
        None, "How long each is, if it does not reach the next.", minimum=0
    )
    sequence_axis_name: str = argument("F", "The label of the axis of chunks.")

    @property
    def _has_chunks(self) -> bool:
        return self.given("chunk_offsets") or self.given("chunk_sizes")

    def check(self) -> None:
        if len(self.sequence_axis_name) != 1:
            raise ValueError("'sequence_axis_name' must be one label")

    def infer(self, data: TensorType) -> TensorType:
        require_bytes(data)
        if not self.known("shape"):
            return TensorType(self.dtype, layout=self._labels(None))
        shape = PartialShape([None, *self.shape] if self._has_chunks else self.shape)
        return TensorType(self.dtype, shape, self._labels(len(self.shape)))

    def run(self, data: Sample) -> Sample:
        chunks, layout = self._chunks(bytes_of(data)), self._labels(len(self.shape))
        shape = (len(chunks), *self.shape) if self._has_chunks else self.shape
        out = self.output(shape, self.dtype.numpy)
        places = out.reshape(len(chunks), out.size // max(len(chunks), 1)).view(np.uint8)
        for chunk, place in zip(chunks, places, strict=True):
            place[self._decompress(chunk, place) :] = 0
        return Sample(out, layout)

    def _decompress(self, chunk: np.ndarray, place: np.ndarray) -> int:
        """The number of bytes written."""
        too_long = f"longer than the {len(place)} bytes of 'shape'"
        damaged = f"damaged, or its 'algorithm' is not {self.algorithm}"
        if self.algorithm not in _WINDOW_BITS:
            try:
                return len(imagecodecs.lz4_decode(np.ascontiguousarray(chunk), out=place))
            except imagecodecs.Lz4Error:  # which does not tell the two apart
                raise ValueError(f"the data is {too_long}, or it is {damaged}") from None
        stream = zlib.decompressobj(_WINDOW_BITS[self.algorithm])
        try:
            plain = stream.decompress(chunk.data, len(place) + 1)
        except zlib.error:
            raise ValueError(f"the data is {damaged}") from None
        if len(plain) > len(place) or not stream.eof:
            raise ValueError(f"the data is {too_long if len(plain) > len(place) else damaged}")
        place[: len(plain)] = np.frombuffer(plain, np.uint8)
        return len(plain)

    def _chunks(self, data: np.ndarray) -> list[np.ndarray]:
        starts, sizes = self.chunk_offsets, self.chunk_sizes
        if starts is None:
            starts = (0,) if sizes is None else tuple(itertools.accumulate((0, *sizes)))[:-1]
        if sizes is None:
            sizes = tuple(end - start for start, end in itertools.pairwise((*starts, len(data))))
        if len(starts) != len(sizes):
            raise ValueError("'chunk_offsets' and 'chunk_sizes' must be of one length")
        spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        if not all(start <= end <= len(data) for start, end in spans):
            name = "chunk_sizes" if self.given("chunk_sizes") else "chunk_offsets"
            raise ValueError(f"{name!r} puts a chunk outside the input's {len(data)} bytes")
        return [data[start:end] for start, end in spans]

    def _labels(self, rank: int | None) -> str:
        layout = fitting_layout("layout", self.layout, rank)
        return self.sequence_axis_name + layout if layout and self._has_chunks else layout


class AudioDecoding(Resampler):
    """What the decoder and the readers of audio share."""

    downmix: bool = argument(False, "Average the channels, and drop their axis.")
    sample_rate: PerSample[float] = argument(0.0, "If above 0, the rate to resample to, in hertz.")
    dtype: DataType = argument(
        DataType.FLOAT,
        "The element type. Floats range from -1 to 1, and integers over their whole type.",
        choices=(DataType.INT16, DataType.INT32, DataType.FLOAT),
    )

    def check(self) -> None:
        super().check()
        if self.sample_rate == math.inf:
            raise ValueError("'sample_rate' must be finite")

    def open(self) -> None:
        load_library()
        super().open()

    def waveform_type(self) -> TensorType:
        return TensorType(self.dtype, PartialShape.dynamic(1 if self.downmix else 2), "")

    def decoded(self, recording: Recording, start: int, count: int) -> tuple[np.ndarray, float]:
        """The waveform of some samples, and its rate."""
        rate = float(np.float32(self.sample_rate)) if self.sample_rate > 0 else recording.rate
        length = resampled_length(count, recording.rate, rate)
        recording.require_within_limit(max(count, length))
        recording.require_present(start + count)
        pool = self.context.resources.pool
        work = np.dtype(np.float64 if self.dtype is DataType.INT32 else np.float32)
        values = recording.read(start, pool.empty((count, recording.channels), work))
        is_stored = recording.is_integer and rate == recording.rate
        if self.downmix:
            is_stored &= recording.channels == 1
            values = _mean_of_columns(values)
        values = self.resampled(values, recording.rate, rate, length)
        if self.dtype is not DataType.FLOAT:
            levels = values * -float(np.iinfo(self.dtype.numpy).min)
            levels = np.floor(levels) if is_stored else levels  # stored levels lose their low bits
            values = convert(levels, pool.empty(values.shape, self.dtype.numpy))
        return np.ascontiguousarray(values), rate


def _mean_of_columns(table: np.ndarray) -> np.ndarray:
    """NumPy's `mean` is many times slower along so short an axis."""
    first, *others = table.T
    with np.errstate(all="ignore"):
        return sum(others, first) / table.shape[1] if others else first


@register("decoders.audio")
class AudioDecoder(AudioDecoding, SampleOperator):
    """Decode WAV, FLAC, Vorbis, Opus, MP3, M4A, WebM, AIFF, AU, W64, CAF or SPHERE.

    The outputs are the waveform, with axes of time and channels, and its rate in hertz.
    """

    devices = ("cpu",)
    blames_data = True

    def output_count(self) -> int:
        return 2

    def infer(self, file: TensorType) -> Sequence[TensorType]:
        require_bytes(file)
        return self.waveform_type(), RATE

    def run(self, file: Sample) -> list[np.ndarray | Sample]:
        content = io.BytesIO(bytes_of(file).tobytes())
        with Recording(content, self.context.resources.max_values) as recording:
            waveform, rate = self.decoded(recording, 0, recording.length)
        return [Sample(waveform), Sample(np.array(rate, np.float32))]
