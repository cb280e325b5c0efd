"""Spectrograms, mel scales and cepstra."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline._ir.errors import import_extra
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.audio import signals
from feedline._ops.audio import spectrogram_kernel as kernels
from feedline._ops.base import Sample, SampleOperator, Stage, settled_by
from feedline._ops.geometry.plan import CONSTANT, REFLECT_101
from feedline._ops.registry import register
from feedline._ops.schema import Floats, argument
from feedline._storage.batch import Batch

_SLANEY_KNEE_HZ, _SLANEY_KNEE_MEL = 1000.0, 15.0
_SLANEY_LOG_STEP = np.log(6.4) / 27
_VALUES_IN_A_BLOCK = 1 << 16
_FLOAT = np.dtype(np.float32)


def hann_window(length: int) -> np.ndarray:
    """Sampled at the middle of each step, so it is symmetric and its ends are not zero."""
    return (np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2).astype(np.float32)


def mel_matrix(
    filters: int, bins: int, rate: float, low: float, high: float, formula: str, normalize: bool
) -> np.ndarray:
    """A row for each triangular filter, over bins that run from 0 to half the rate."""
    mels = np.linspace(_to_mel(low, formula), _to_mel(high, formula), filters + 2)
    corners = _to_hertz(mels, formula)[:, np.newaxis]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, rate / 2, bins)
    weights = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(0)
    return (weights * 2 / (right - left) if normalize else weights).astype(np.float32)


def dct_matrix(rows: int, length: int, kind: int, normalize: bool, lifter: float) -> np.ndarray:
    """The first rows of a cosine transform of type 1 to 4, each with its lifter's gain."""
    row, column = np.ogrid[:rows, :length]
    if kind == 1:
        matrix = np.cos(np.pi * row * column / (length - 1))
        matrix[:, [0, -1]] /= 2
    else:
        matrix = np.cos(np.pi * (row + (kind != 2) / 2) * (column + (kind != 3) / 2) / length)
    if kind == 2 and normalize:
        matrix[0] /= np.sqrt(2)
    if kind == 3:
        matrix[:, 0] /= np.sqrt(2) if normalize else 2
    if normalize:
        matrix *= np.sqrt(2 / length)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * (row + 1) / lifter)
    return matrix.astype(np.float32)


def _to_mel(hertz: float, formula: str) -> float:
    if formula == "htk":
        return 2595 * np.log10(1 + hertz / 700)
    if hertz < _SLANEY_KNEE_HZ:
        return hertz * _SLANEY_KNEE_MEL / _SLANEY_KNEE_HZ
    return _SLANEY_KNEE_MEL + np.log(hertz / _SLANEY_KNEE_HZ) / _SLANEY_LOG_STEP


def _to_hertz(mels: np.ndarray, formula: str) -> np.ndarray:
    if formula == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    above = np.exp((mels - _SLANEY_KNEE_MEL) * _SLANEY_LOG_STEP)
    return _SLANEY_KNEE_HZ * np.where(mels < _SLANEY_KNEE_MEL, mels / _SLANEY_KNEE_MEL, above)


class Spectral(SampleOperator):
    power: int = argument(2, "1 for magnitudes, and 2 for their squares.", choices=(1, 2))

    def open(self) -> None:
        super().open()
        import_extra("scipy.fft", "audio")

    def spectrum(self, values: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
        bins = import_extra("scipy.fft", "audio").rfft(values, size, axis)
        with np.errstate(all="ignore"):
            squares = bins.real**2 + bins.imag**2
            return squares if self.power == 2 else np.sqrt(squares)


@register("power_spectrum")
class PowerSpectrum(Spectral):
    """The spectrum along one axis, in `nfft // 2 + 1` bins."""

    devices = ("cpu",)

    axis: int = argument(-1, "The axis of time.")
    nfft: int | None = argument(
        None, "The length that the signal is padded or cut to. By default its own.", minimum=1
    )

    def infer(self, signal: TensorType) -> TensorType:
        if signal.shape.rank is None:
            return TensorType(DataType.FLOAT, layout=signal.layout)
        axis = signals.axis_in(signal.shape.rank, self.axis)
        extent = signal.shape[axis]
        size = self.nfft or (extent.get_length() if extent.is_static else None)
        return signals.floats_with(signal, axis, None if size is None else size // 2 + 1)

    def run(self, signal: Sample) -> np.ndarray:
        axis, shape = signals.axis_in(signal.array.ndim, self.axis), list(signal.array.shape)
        if not (shape[axis] or self.nfft):
            raise ValueError("the signal is empty")
        size = self.nfft or shape[axis]
        shape[axis] = size // 2 + 1
        out = self.output(shape, _FLOAT)
        out[...] = self.spectrum(signals.as_floats(signal.array), size, axis)
        return out


@register("spectrogram")
class Spectrogram(Spectral):
    """The spectrum of each window of a signal with one channel, in `nfft // 2 + 1` bins."""

    nfft: int | None = argument(
        None, "The length that windows are padded to. By default their own.", minimum=1
    )
    window_length: int = argument(512, "The samples in a window.", minimum=1)
    window_step: int = argument(256, "The samples from one window to the next.", minimum=1)
    window_fn: Floats | None = argument(None, "A window's weights. By default Hann's.")
    center_windows: bool = argument(
        True, "Centre windows on multiples of the step. Otherwise they start there."
    )
    reflect_padding: bool = argument(
        True, "Mirror the signal where a centred window passes its end. Otherwise take zeros."
    )
    layout: str = argument("ft", "Frequency first, or time first.", choices=("ft", "tf"))

    @property
    def size(self) -> int:
        return self.nfft or self.window_length

    @property
    def bands(self) -> int:
        """The values that a window gives."""
        return self.size // 2 + 1

    @property
    def lead(self) -> int:
        """How far before the signal the first window starts."""
        return self.window_length // 2 if self.center_windows else 0

    @property
    def reflects(self) -> bool:
        return self.center_windows and self.reflect_padding

    @settled_by()
    def window(self) -> np.ndarray:
        if self.window_fn:
            return signals.as_floats(np.array(self.window_fn))
        return hann_window(self.window_length)

    def check(self) -> None:
        if self.size < self.window_length:
            raise ValueError(f"'nfft' is {self.nfft}, less than 'window_length'")
        if self.window_fn and len(self.window_fn) != self.window_length:
            counts = f"{len(self.window_fn)} values, but 'window_length' is {self.window_length}"
            raise ValueError(f"'window_fn' has {counts}")

    def infer(self, signal: TensorType) -> TensorType:
        signals.require_one_channel(signal)
        length = signal.shape.max_size if signal.shape.is_static else None
        windows = None if length is None else self.window_count(length)
        shape = [self.bands, windows] if self.layout == "ft" else [windows, self.bands]
        return TensorType(DataType.FLOAT, PartialShape(shape), self.layout)

    def window_count(self, length: int) -> int:
        if not length:
            raise ValueError("the signal is empty")
        if self.center_windows:
            return length // self.window_step + 1
        if length + self.window_step <= self.window_length:
            raise ValueError(f"the signal has {length} samples, too few for 'window_length'")
        return max(length - self.window_length, 0) // self.window_step + 1

    def run(self, signal: Sample) -> Sample:
        values = signals.as_floats(signals.one_channel(signal.array))
        shape = (self.bands, self.window_count(len(values)))
        self.context.resources.allowed([self.size])
        out = self.output(shape if self.layout == "ft" else shape[::-1], _FLOAT)
        rows = out.T if self.layout == "ft" else out
        margins = self.lead, self.window_length - self.lead
        padded = np.pad(values, margins, "reflect") if self.reflects else np.pad(values, margins)
        windows = sliding_window_view(padded, self.window_length)[:: self.window_step][: len(rows)]
        block = max(_VALUES_IN_A_BLOCK // self.size, 1)
        for start in range(0, len(rows), block):
            with np.errstate(all="ignore"):
                weighted = windows[start : start + block] * self.window()
            rows[start : start + block] = self.to_bands(self.spectrum(weighted, self.size))
        return Sample(out, self.layout)

    def to_bands(self, spectra: np.ndarray) -> np.ndarray:
        return spectra

    def prepare(self, signal: Batch) -> Stage | None:  # type: ignore[override]
        given, tables = signal.shapes(), self._tables()
        if tables is None or ((given != 1).sum(1) > 1).any():
            return None
        lengths, converted = given.prod(1), np.empty(0, _FLOAT)
        self.window_count(int(lengths.min()))
        step = min(self.window_step, int(lengths.max()) + 1)  # any longer one leaves one window
        spans = lengths if self.center_windows else np.maximum(lengths - self.window_length, 0)
        extents = [np.full_like(lengths, self.bands), spans // step + 1]
        shapes = np.column_stack(extents if self.layout == "ft" else extents[::-1])
        if signal.dtype is not DataType.FLOAT:
            converted = signals.as_floats(np.concatenate(list(signal.samples), axis=None))
        starts = np.append(0, lengths.cumsum())
        call = kernels.transform_windows.with_tables(converted, starts, self.lead, step, *tables)
        return Stage(call, shapes, _FLOAT, self.layout, 2 * self.size * kernels.ROW_BYTES)

    def band_terms(self) -> tuple[np.ndarray, ...]:
        bounds = np.arange(self.bands + 1, dtype=np.int64)
        return bounds, bounds[:-1], np.ones(self.bands, _FLOAT)

    @settled_by()
    def _tables(self) -> tuple[Any, ...] | None:
        if (fourier := kernels.fourier_tables(self.size)) is None:
            return None
        bands = self.power == 1, *self.band_terms(), self.layout == "tf"
        return REFLECT_101 if self.reflects else CONSTANT, self.window(), *fourier, *bands


def _weighing(values: Batch, axis: int, terms: Callable[[int], tuple[Any, ...]]) -> Stage | None:
    """The stage that multiplies an axis by a sparse matrix, which `terms` gives for its length."""
    shapes = values.shapes().copy()
    length, strides = int(shapes[0, axis]), shapes[:, axis + 1 :].prod(1)
    if values.dtype is not DataType.FLOAT or length < 2 or (shapes[:, axis] != length).any():
        return None
    shapes[:, axis] = len(terms(length)[0]) - 1
    call = kernels.weigh_bins.with_tables(length, strides, *terms(length))
    return Stage(call, shapes, _FLOAT, values.layout(), length * kernels.ROW_BYTES)


class MelFilters(SampleOperator):
    nfilter: int = argument(128, "How many bands there are.", minimum=1)
    sample_rate: float = argument(44100.0, "The rate of the signal, in hertz.")
    freq_low: float = argument(0.0, "Where the first band begins, in hertz.", minimum=0)
    freq_high: float = argument(0.0, "Where the last band ends. 0 means half the rate.")
    mel_formula: str = argument(
        "slaney", "Slaney's scale, which is linear to 1 kHz, or HTK's.", choices=("slaney", "htk")
    )
    normalize: bool = argument(True, "Give each filter an area of 1, and not a peak of 1.")

    @property
    def highest(self) -> float:
        return self.freq_high if self.freq_high > 0 else self.sample_rate / 2

    def check(self) -> None:
        if not 0 < self.sample_rate < math.inf:
            raise ValueError(f"'sample_rate' must be above 0, not {self.sample_rate}")
        if self.highest > self.sample_rate / 2:
            raise ValueError(f"'freq_high' is {self.freq_high}, more than half of 'sample_rate'")
        if self.freq_low >= self.highest:
            raise ValueError(f"'freq_low' must be below {self.highest}, not {self.freq_low}")

    def open(self) -> None:
        super().open()
        import_extra("scipy.sparse", "audio")

    def matrix(self, bins: int) -> np.ndarray:
        limits = self.sample_rate, self.freq_low, self.highest
        return mel_matrix(self.nfilter, bins, *limits, self.mel_formula, self.normalize)

    @settled_by()
    def sparse_matrix(self, bins: int) -> Any:
        """A bin is in two bands at most. A dense product would also start BLAS's own threads."""
        self.context.resources.allowed([self.nfilter, bins])
        return import_extra("scipy.sparse", "audio").csr_array(self.matrix(bins))

    @settled_by()
    def terms(self, bins: int) -> tuple[np.ndarray, ...]:
        matrix = self.sparse_matrix(bins)
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


@register("mel_filter_bank")
class MelFilterBank(MelFilters):
    """Sum the bins of a spectrogram into bands, through triangular filters on the mel scale.

    The bins lie along the axis "f". Without a layout it is the last but one, or the only one.
    """

    def infer(self, spectra: TensorType) -> TensorType:
        rank = spectra.shape.rank
        if rank is None or spectra.layout is None:
            return TensorType(DataType.FLOAT, spectra.shape.dynamic(rank), spectra.layout)
        return signals.floats_with(spectra, frequency_axis(rank, spectra.layout), self.nfilter)

    def run(self, spectra: Sample) -> np.ndarray:
        axis, shape = frequency_axis(spectra.array.ndim, spectra.layout), list(spectra.array.shape)
        bins, shape[axis] = shape[axis], self.nfilter
        if not bins:
            raise ValueError("the spectrum is empty")
        out = self.output(shape, _FLOAT)
        columns = np.moveaxis(signals.as_floats(spectra.array), axis, 0).reshape(bins, -1)
        bands = np.moveaxis(out, axis, 0)
        bands[...] = (self.sparse_matrix(bins) @ columns).reshape(bands.shape)
        return out

    def prepare(self, spectra: Batch) -> Stage | None:  # type: ignore[override]
        return _weighing(spectra, frequency_axis(spectra.ndim(), spectra.layout()), self.terms)


def frequency_axis(rank: int, layout: str) -> int:
    if not rank or (layout and "f" not in layout):
        raise ValueError(f'needs an axis "f", but the input has {rank} axes, labelled {layout!r}')
    return layout.index("f") if layout else max(rank - 2, 0)


@register("mel_spectrogram", public=False)
class MelSpectrogram(MelFilters, Spectrogram):
    """`spectrogram` and `mel_filter_bank`, a block of windows at a time."""

    @property
    def bands(self) -> int:
        return self.nfilter

    def to_bands(self, spectra: np.ndarray) -> np.ndarray:
        return (self.sparse_matrix(spectra.shape[1]) @ spectra.T).T

    def band_terms(self) -> tuple[np.ndarray, ...]:
        return self.terms(self.size // 2 + 1)


@register("mfcc")
class Mfcc(SampleOperator):
    """The first coefficients of a cosine transform of mel bands."""

    n_mfcc: int = argument(20, "How many to keep. There are no more than bands.", minimum=1)
    axis: int = argument(0, "The axis of the bands.", minimum=0)
    dct_type: int = argument(2, "The type of the transform.", choices=(1, 2, 3, 4))
    normalize: bool = argument(False, "Make the transform orthonormal. Type 1 can't be.")
    lifter: float = argument(
        0.0, "Unless 0, coefficient i is scaled by `1 + lifter / 2 * sin(pi * (i + 1) / lifter)`."
    )

    def check(self) -> None:
        if self.normalize and self.dct_type == 1:
            raise ValueError("'normalize' can't go with a 'dct_type' of 1")

    def infer(self, bands: TensorType) -> TensorType:
        if bands.shape.rank is None:
            return TensorType(DataType.FLOAT, layout=bands.layout)
        extent = bands.shape[signals.axis_in(bands.shape.rank, self.axis)]
        is_known = extent.is_static or extent.min_length >= self.n_mfcc
        count = min(self.n_mfcc, extent.min_length) if is_known else None
        return signals.floats_with(bands, self.axis, count)

    @settled_by()
    def matrix(self, length: int) -> np.ndarray:
        rows = min(self.n_mfcc, length)
        return dct_matrix(rows, length, self.dct_type, self.normalize, self.lifter)

    def run(self, bands: Sample) -> np.ndarray:
        axis, shape = signals.axis_in(bands.array.ndim, self.axis), list(bands.array.shape)
        length, shape[axis] = shape[axis], min(self.n_mfcc, shape[axis])
        if self.dct_type == 1 and length < 2:
            raise ValueError(f"{length} bands are too few for a 'dct_type' of 1")
        self.context.resources.allowed([shape[axis], length])
        out = self.output(shape, _FLOAT)
        if length:
            values = np.moveaxis(signals.as_floats(bands.array), axis, 0)
            np.einsum("kn,n...->k...", self.matrix(length), values, out=np.moveaxis(out, axis, 0))
        return out

    def prepare(self, bands: Batch) -> Stage | None:  # type: ignore[override]
        return _weighing(bands, signals.axis_in(bands.ndim(), self.axis), self._terms)

    @settled_by()
    def _terms(self, length: int) -> tuple[np.ndarray, ...]:
        rows, _ = self.context.resources.allowed([min(self.n_mfcc, length), length])
        bounds, bins = np.arange(rows + 1) * length, np.tile(np.arange(length), rows)
        return bounds, bins, self.matrix(length).ravel()
