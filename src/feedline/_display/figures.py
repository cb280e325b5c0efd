"""Samples as HTML. All text passes through `escaped`, and no style comes from outside."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from feedline._display import pictures
from feedline._display.marks import Mark

_MOST_CHARACTERS = 300
_MOST_VALUES = 24
_LEAST_WAVEFORM = 4096  # a shorter vector is more likely features or a one-hot label
_MOST_AUDIO_CHANNELS = 2
_SMALL = "font:11px/1.45 ui-monospace,Menlo,Consolas,monospace;overflow-wrap:anywhere"


def escaped(text: str, most: int = _MOST_CHARACTERS) -> str:
    """Control codes and bytes that are no Unicode are spelt out. A long text loses its middle."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-most // 2 :]}"
    return html.escape("".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text))


def row(figures: Iterable[str]) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:12px">{"".join(figures)}</div>'


def figure(content: Image.Image | str, *captions: str) -> str:
    width = pictures.SIDE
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
    if sorted(layout) == ["f", "t"] and array.size and array.dtype.kind != "c":
        return pictures.spectrum_picture(array if layout == "ft" else array.T)
    if labels := pictures.image_layout(array, layout):
        return marked(pictures.frames_of(array, labels), ())
    if is_waveform(array, _LEAST_WAVEFORM):
        return pictures.waveform_picture(array)
    return text_of(array)


def marked(frames: np.ndarray, marks: Sequence[Mark]) -> Image.Image:
    tiles = pictures.tiles_of(frames)
    for number, tile in enumerate(tiles):
        for mark in marks:
            mark.draw(tile, number / max(len(tiles) - 1, 1))
    return pictures.strip_of(tiles)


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
        return _shape(array) if array.size > _MOST_VALUES and array.dtype != np.uint8 else ""
    if array.dtype == np.uint8 or not array.size:
        return _shape(array)
    return f"{_shape(array)}, {float(array.min()):.3g} to {float(array.max()):.3g}"


def _shape(array: np.ndarray) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, array.shape))
