"""The mel scale: its filters, and the cepstrum of their bands."""

import math
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.extras import import_extra
from feedline._ir.tensor_type import TensorType
from feedline._operators.audio import signals
from feedline._operators.audio.matrices import dct_matrix, mel_matrix
from feedline._operators.audio.spectra import Spectrogram
from feedline._operators.base import Sample, SampleOperator, settled_by
from feedline._operators.registry import register
from feedline._operators.schema import argument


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
        out = self.output(shape, np.dtype(np.float32))
        columns = np.moveaxis(signals.as_floats(spectra.array), axis, 0).reshape(bins, -1)
        bands = np.moveaxis(out, axis, 0)
        bands[...] = (self.sparse_matrix(bins) @ columns).reshape(bands.shape)
        return out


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
        if length < 1 + (self.dct_type == 1):
            raise ValueError(f"{length} bands are too few for a 'dct_type' of {self.dct_type}")
        self.context.resources.allowed([shape[axis], length])
        out = self.output(shape, np.dtype(np.float32))
        values = np.moveaxis(signals.as_floats(bands.array), axis, 0)
        np.einsum("kn,n...->k...", self.matrix(length), values, out=np.moveaxis(out, axis, 0))
        return out
