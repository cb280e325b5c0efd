"""Fourier transforms of whole signals, and of their windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline._ir.element_type import DataType
from feedline._ir.extras import import_extra
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.audio import signals
from feedline._operators.audio.matrices import hann_window
from feedline._operators.base import Sample, SampleOperator, settled_by
from feedline._operators.registry import register
from feedline._operators.schema import Floats, argument

_VALUES_IN_A_BLOCK = 1 << 16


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
        if not shape[axis]:
            raise ValueError("the signal is empty")
        size = self.nfft or shape[axis]
        shape[axis] = size // 2 + 1
        out = self.output(shape, np.dtype(np.float32))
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
        out = self.output(shape if self.layout == "ft" else shape[::-1], np.dtype(np.float32))
        self.transform(values, out)
        return Sample(out, self.layout)

    def transform(self, values: np.ndarray, out: np.ndarray) -> None:
        rows = out.T if self.layout == "ft" else out
        margins = self.lead, self.window_length - self.lead
        padded = np.pad(values, margins, "reflect") if self.reflects else np.pad(values, margins)
        windows = sliding_window_view(padded, self.window_length)[:: self.window_step][: len(rows)]
        block = max(_VALUES_IN_A_BLOCK // self.size, 1)
        for start in range(0, len(rows), block):
            with np.errstate(all="ignore"):
                weighted = windows[start : start + block] * self.window()
            rows[start : start + block] = self.to_bands(self.spectrum(weighted, self.size))

    def to_bands(self, spectra: np.ndarray) -> np.ndarray:
        return spectra
