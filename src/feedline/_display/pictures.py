"""One sample as a small RGB picture, whatever its layout and element type."""

import math

import numpy as np
from PIL import Image

SIDE = 224
"""The longer side of a picture. A strip of frames may be twice as wide."""

_LEAST_SIDE = 8  # an unlabelled array with a shorter side is more likely a table
_CHANNEL_COUNTS = (1, 3, 4)
_MOST_FRAMES, _FRAME_GAP = 4, 2
_SPECTRUM_SIZE = (SIDE, SIDE // 2)
_WINDOW = 512
_DECADES = 8  # of power that a spectrogram shows
_HEAT = np.array([(12, 8, 40), (84, 24, 112), (184, 56, 104), (248, 144, 72), (252, 248, 184)])


def image_layout(array: np.ndarray, layout: str) -> str:
    """The labels of an image, clip or volume, which are guessed if absent. Else an empty string."""
    shape = array.shape
    if not array.size or array.dtype.kind == "c":
        return ""
    if layout:
        return layout if layout.count("H") == layout.count("W") == 1 else ""
    for guess in {2: ["HW"], 3: ["HWC", "CHW"], 4: ["FHWC", "FCHW", "CFHW"]}.get(len(shape), []):
        extents = dict(zip(guess, shape, strict=True))
        if (
            min(extents["H"], extents["W"]) >= _LEAST_SIDE
            and extents.get("C", 1) in _CHANNEL_COUNTS
        ):
            return guess
    return ""


def frames_of(array: np.ndarray, layout: str) -> np.ndarray:
    """An FHWC view. Of several axes that count frames or slices, the later give their middle."""
    others = [axis for axis, label in enumerate(layout) if label not in "HWC"]
    channels = [axis for axis, label in enumerate(layout) if label == "C"]
    others += channels[1:]
    view = array.transpose(*others, layout.index("H"), layout.index("W"), *channels[:1])
    view = view if channels else view[..., np.newaxis]
    while view.ndim > 4:
        view = view[:, view.shape[1] // 2]
    return view if others else view[np.newaxis]


def spread(total: int, most: int) -> list[int]:
    """Up to `most` positions, evenly spaced from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int).tolist()


def tiles_of(frames: np.ndarray) -> list[Image.Image]:
    """A few of the frames, on one scale of levels."""
    count, height, width, channels = frames.shape
    chosen = spread(count, _MOST_FRAMES)
    scale = (SIDE if len(chosen) <= 2 else 2 * SIDE // len(chosen)) / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    step = max(int(0.5 / scale), 1)
    thinned = frames[:, ::step, ::step, : 3 if channels >= 3 else 1][chosen]
    levels = np.broadcast_to(_levels(thinned), (*thinned.shape[:3], 3))
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
    return [Image.fromarray(np.ascontiguousarray(each)).resize(size, method) for each in levels]


def strip_of(tiles: list[Image.Image]) -> Image.Image:
    pitch = tiles[0].width + _FRAME_GAP
    strip = Image.new("RGB", (pitch * len(tiles) - _FRAME_GAP, tiles[0].height), "white")
    for number, tile in enumerate(tiles):
        strip.paste(tile, (number * pitch, 0))
    return strip


def waveform_picture(waveform: np.ndarray) -> Image.Image:
    """The spectrogram of the first channel. Time is the longest axis."""
    signal = np.moveaxis(waveform, np.argmax(waveform.shape), -1)[(0,) * (waveform.ndim - 1)]
    length = min(_WINDOW, len(signal))
    starts = np.array(spread(len(signal) - length + 1, SIDE))
    windows = _finite(signal[starts[:, np.newaxis] + np.arange(length)])
    windows /= np.abs(windows).max() or 1
    return spectrum_picture(np.abs(np.fft.rfft(windows * np.hanning(length))).T ** 2)


def spectrum_picture(spectrum: np.ndarray) -> Image.Image:
    """Of an array of frequency by time. With no negative value, it is taken to be powers."""
    steps = [math.ceil(extent / (2 * SIDE)) for extent in spectrum.shape]
    values = _finite(spectrum[:: steps[0], :: steps[1]])[::-1]
    if values.min() >= 0 and values.max() > 0:
        values = np.log10(np.maximum(values / values.max(), 10.0**-_DECADES))
    stops = np.linspace(0, 1, len(_HEAT))
    colors = np.stack([np.interp(_stretched(values), stops, each) for each in _HEAT.T], axis=-1)
    return Image.fromarray(colors.astype(np.uint8)).resize(_SPECTRUM_SIZE, Image.Resampling.BOX)


def _levels(values: np.ndarray) -> np.ndarray:
    """Bytes, 0 to 1 and 0 to 255 keep their brightness. Any other range is stretched."""
    if values.dtype == np.uint8:
        return values
    numbers = _finite(values)
    low, high = numbers.min(), numbers.max()
    if low >= 0 and high <= 1:
        numbers *= 255
    elif not (low >= 0 and 32 <= high <= 255):
        numbers = _stretched(numbers) * 255
    return numbers.round().astype(np.uint8)


def _finite(values: np.ndarray) -> np.ndarray:
    """As floats, with the lowest or highest finite value in place of each that is not."""
    numbers = values.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    return np.nan_to_num(numbers, nan=low, neginf=low, posinf=high).clip(-1e150, 1e150)


def _stretched(numbers: np.ndarray) -> np.ndarray:
    return (numbers - numbers.min()) / (np.ptp(numbers) or 1)
