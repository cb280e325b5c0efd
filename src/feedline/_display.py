"""Samples as pictures in HTML, for notebooks and `feedline preview`.

All text passes through `escaped`, and no style comes from outside.
"""

import base64
import html
import io
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from feedline._ir.tensor_type import ENCODED_TYPES, DataType

SIDE = 224
"""The longer side of a picture. A strip of frames may be twice as wide."""

_LEAST_SIDE = 8  # an unlabelled array with a shorter side is more likely a table
_CHANNEL_COUNTS = (1, 3, 4)
_MOST_FRAMES, _FRAME_GAP = 4, 2
_SPECTRUM_SIZE = (SIDE, SIDE // 2)
_WINDOW = 512
_DECADES = 8  # of power that a spectrogram shows
_HEAT = np.array([(12, 8, 40), (84, 24, 112), (184, 56, 104), (248, 144, 72), (252, 248, 184)])

PALETTE = (
    *((255, 214, 10), (0, 229, 255), (255, 64, 129), (118, 255, 3)),
    *((255, 145, 0), (179, 136, 255), (29, 233, 182), (68, 138, 255)),
)
_MOST_SHAPES = 200
_MASK_OPACITY = 120
_FARTHEST = 8  # sides; a stray coordinate must not make a huge line

_MOST_CHARACTERS = 300
_MOST_VALUES = 24
_LEAST_WAVEFORM = 4096  # a shorter vector is more likely features or a one-hot label
_MOST_AUDIO_CHANNELS = 2
_SMALL = "font:11px/1.45 ui-monospace,Menlo,Consolas,monospace;overflow-wrap:anywhere"

MOST_SAMPLES = 8


def image_layout(array: np.ndarray, layout: str) -> str:
    """The labels of an image, clip or volume, which are guessed if absent. Else an empty string."""
    shape = array.shape
    if not array.size or array.dtype.kind == "c" or DataType.of(array.dtype) in ENCODED_TYPES:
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


class Boxes(NamedTuple):
    corners: np.ndarray
    """Rows of left, top, right and bottom."""

    def draw(self, tile: Image.Image, share: float) -> None:
        pen = ImageDraw.Draw(tile)
        for number, box in enumerate(self.corners[:_MOST_SHAPES]):
            if points := _pixels(box.reshape(2, 2), tile):
                across, down = map(sorted, zip(*points, strict=True))
                corners = across[0], down[0], across[1], down[1]
                pen.rectangle(corners, outline=PALETTE[number % len(PALETTE)], width=2)


class Polygons(NamedTuple):
    outlines: Sequence[tuple[int, np.ndarray]]
    """The number of each one's object, and its vertices."""

    def draw(self, tile: Image.Image, share: float) -> None:
        pen = ImageDraw.Draw(tile, "RGBA")
        for number, vertices in self.outlines[:_MOST_SHAPES]:
            color = PALETTE[number % len(PALETTE)]
            if len(points := _pixels(vertices, tile)) > 1:
                pen.polygon(points, fill=(*color, _MASK_OPACITY), outline=color)


class Mask(NamedTuple):
    frames: np.ndarray
    """FHWC labels, of which 0 is the background."""

    def draw(self, tile: Image.Image, share: float) -> None:
        """`share` is how far through its clip the tile is."""
        frame = self.frames[round(share * (len(self.frames) - 1)), :, :, 0]
        rows, columns = (
            ((np.arange(wanted) + 0.5) * extent / wanted).astype(int)
            for wanted, extent in zip((tile.height, tile.width), frame.shape, strict=True)
        )
        labels = np.nan_to_num(frame[np.ix_(rows, columns)].astype(np.float64))
        labels = labels.clip(-(2**31), 2**31).round().astype(np.int64)
        colors = np.array(PALETTE, np.uint8)[(labels - 1) % len(PALETTE)]
        opacity = ((labels != 0) * _MASK_OPACITY).astype(np.uint8)
        tile.paste(Image.fromarray(colors), mask=Image.fromarray(opacity))


Mark = Boxes | Polygons | Mask
"""What is drawn on a picture. Coordinates are shares of its sides."""


def _pixels(points: np.ndarray, tile: Image.Image) -> list[tuple[int, int]]:
    if not np.isfinite(points).all():
        return []
    scaled = points.clip(-_FARTHEST, _FARTHEST) * (tile.width - 1, tile.height - 1)
    return [(round(x), round(y)) for x, y in scaled.tolist()]


def escaped(text: str, most: int = _MOST_CHARACTERS) -> str:
    """Control codes and bytes that are no Unicode are spelt out. A long text loses its middle."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-most // 2 :]}"
    return html.escape("".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text))


def row(figures: Iterable[str]) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:12px">{"".join(figures)}</div>'


def figure(content: Image.Image | str, *captions: str) -> str:
    width = SIDE
    if isinstance(content, str):
        body = f'<div style="white-space:pre-wrap">{escaped(content, 2 * _MOST_CHARACTERS)}</div>'
    else:
        file, width = io.BytesIO(), max(width, content.width)
        content.save(file, "JPEG", quality=88, subsampling=0)
        address = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        body = (
            f'<img alt="" style="display:block;margin:0 0 4px;border-radius:4px" src="{address}">'
        )
    notes = "".join(f"<div>{escaped(each)}</div>" for each in captions if each)
    return (
        f'<figure style="margin:0;width:{width}px;text-align:left;{_SMALL}">{body}'
        f'<figcaption style="opacity:.65">{notes}</figcaption></figure>'
    )


def look_of(array: np.ndarray, layout: str) -> Image.Image | str:
    """A picture if the labels or the shape call for one, and otherwise short text."""
    if DataType.of(array.dtype) in ENCODED_TYPES:
        words = array.tobytes().decode(errors="surrogateescape")
        return f'"{words}"' if array.dtype.kind == "S" else words
    if array.dtype.kind == "V":  # bfloat16
        array = array.astype(np.float32)
    if sorted(layout) == ["f", "t"] and array.size and array.dtype.kind != "c":
        return spectrum_picture(array if layout == "ft" else array.T)
    if labels := image_layout(array, layout):
        return marked(frames_of(array, labels), ())
    if is_waveform(array, _LEAST_WAVEFORM):
        return waveform_picture(array)
    return text_of(array)


def marked(frames: np.ndarray, marks: Sequence[Mark]) -> Image.Image:
    tiles = tiles_of(frames)
    pitch = tiles[0].width + _FRAME_GAP
    strip = Image.new("RGB", (pitch * len(tiles) - _FRAME_GAP, tiles[0].height), "white")
    for number, tile in enumerate(tiles):
        for mark in marks:
            mark.draw(tile, number / max(len(tiles) - 1, 1))
        strip.paste(tile, (number * pitch, 0))
    return strip


def is_waveform(array: np.ndarray, least: int, channels: int = _MOST_AUDIO_CHANNELS) -> bool:
    is_signed = array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)
    length = max(array.shape, default=0)
    return is_signed and array.ndim <= 2 and least <= length <= array.size <= channels * length


def text_of(array: np.ndarray) -> str:
    if array.dtype == np.uint8 and array.ndim == 1 and array.size > 2:
        words = array[:_MOST_CHARACTERS].tobytes().decode(errors="replace")
        if words[:-1].isprintable() and "\ufffd" not in words[:-1]:
            return f'"{words}{"…" if array.size > _MOST_CHARACTERS else ""}"'
        if array.size > _MOST_VALUES:
            return f"{array.size:,} bytes"
    if array.ndim > 2 and array.size > _MOST_VALUES:
        array = array.flat[: _MOST_VALUES // 3]
        return f"{np.array2string(array, 32, 3, True)[:-1]} ...]"
    return np.array2string(array, 32, 3, True, threshold=_MOST_VALUES, edgeitems=2)


def measures_of(array: np.ndarray, content: Image.Image | str) -> str:
    """A sample's shape, and the range that a picture of anything but bytes hides."""
    if isinstance(content, str):
        is_bytes = array.dtype == np.uint8 or DataType.of(array.dtype) in ENCODED_TYPES
        return _shape(array) if array.size > _MOST_VALUES and not is_bytes else ""
    if array.dtype == np.uint8 or not array.size:
        return _shape(array)
    return f"{_shape(array)}, {float(array.min()):.3g} to {float(array.max()):.3g}"


def _shape(array: np.ndarray) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, array.shape))


def samples_html(title: str, samples: Iterable[tuple[np.ndarray, str, str]], total: int) -> str:
    """Each sample is an array, its layout and its source. There are `total` in all."""
    shown = []
    for array, layout, source in samples:
        look = look_of(array, layout)
        shown.append(figure(look, measures_of(array, look), source))
    title += f"; the first {len(shown)} are shown" if len(shown) < total else ""
    heading = f'<div style="margin-bottom:6px"><code>{escaped(title)}</code></div>'
    return f"<div>{heading}{row(shown)}</div>"
