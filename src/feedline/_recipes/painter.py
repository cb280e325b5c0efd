"""Running recipes from Python: for one sample, or for a table of tasks."""

import math
import mmap
from typing import NamedTuple

import numpy as np
from PIL import Image

from feedline._codecs.budget import ALLOWANCE, DECODING
from feedline._codecs.native.cache import DecodedCache
from feedline._codecs.native.windows import CODECS, load_codecs
from feedline._recipes import painting, recipe
from feedline._recipes.drawing import OPERATION
from feedline._recipes.painting import TASK, make_samples, preview
from feedline._recipes.recipe import Nodes, Result
from feedline._storage.records import Store

_idle_memory: list[np.ndarray] = []  # as many as have been in use at once


class Recipe:
    def __init__(self, nodes: Nodes, result: Result) -> None:
        self.words, self.result = recipe.encoded(nodes, result), result
        self.address = address_of(self.words)

    def preview(self, height: int, width: int, key: int = 0) -> tuple[int, ...]:
        script = np.empty(int(self.words[recipe.LONGEST]) + 1, OPERATION)
        return preview(self.words, key, height, width, script)


class Stores(NamedTuple):
    """What decoding keeps from one epoch to the next."""

    entropy_index: Store
    cache: DecodedCache

    @property
    def for_kernels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return CODECS, self.entropy_index.words, self.cache.words


NO_STORES = Stores(Store(), DecodedCache())


class Jpeg(NamedTuple):
    """A file's bytes, and its size in pixels."""

    data: bytes
    height: int
    width: int
    stores: Stores


class Impossible(ValueError):
    """The recipe does not fit the image, as when a crop is larger than it."""


def address_of(data: np.ndarray | bytes) -> int:
    array = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
    return array.__array_interface__["data"][0]


def _memory(size: int) -> np.ndarray:
    """Pages that are not touched cost nothing."""
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)


def run_tasks(counter: np.ndarray, tasks: np.ndarray, stores: Stores, streams: bool) -> None:
    """Threads share the tasks by calling this with one counter."""
    try:
        memory = _idle_memory.pop()
    except IndexError:
        memory = _memory(ALLOWANCE)
    most_pixels = Image.MAX_IMAGE_PIXELS or math.inf
    make_samples(counter, tasks, *stores.for_kernels, most_pixels, streams, memory)
    _idle_memory.append(memory)


def load_missing_codecs(tasks: np.ndarray) -> bool:
    """Returns whether any task has come to wait again."""
    lacking = tasks["outcome"] == painting.NOT_LOADED
    if is_any := bool(lacking.any()):
        load_codecs(tasks["codec"][lacking])
        tasks["outcome"][lacking] = painting.WAITING
    return is_any


def run_alone(tasks: np.ndarray, stores: Stores) -> None:
    run_tasks(np.zeros(1, np.int64), tasks, stores, False)
    if load_missing_codecs(tasks):
        run_alone(tasks, stores)


def finish(task: np.ndarray, result: Result, stores: Stores) -> np.ndarray | None:
    """Take a table of one task to its end. None if the native codecs decline the file."""
    out = None
    while (outcome := task["outcome"].item()) not in (painting.DONE, painting.DECLINED):
        if outcome == painting.IMPOSSIBLE:
            raise Impossible
        size = task["target_height"].item(), task["target_width"].item()
        out = np.empty(result.shape(*size), result.dtype)
        task["target"], task["outcome"] = address_of(out), painting.WAITING
        if outcome <= 0:
            run_alone(task, stores)
            continue
        with DECODING.reserved(outcome):
            make_samples(
                np.zeros(1, np.int64), task, *stores.for_kernels, math.inf, False, _memory(outcome)
            )
    return out if outcome == painting.DONE else None


def paint(image: Image.Image | Jpeg, chosen: Recipe, key: int = 0) -> np.ndarray | None:
    """The result for an RGB or grey image, or for a file unless the native codecs decline it."""
    *size, top, left, bottom, right = chosen.preview(image.height, image.width, key)
    if not size[0]:
        raise Impossible
    if isinstance(image, Jpeg):
        stores, data = image.stores, image.data
        source = painting.ENCODED, address_of(data), len(data), 0, 0, 0, 0
    else:
        stores, depth = NO_STORES, 1 if image.mode == "L" else 4
        is_whole = (right - left, bottom - top) == image.size
        part = image if is_whole else image.crop((left, top, right, bottom))
        data, stride = part.tobytes("raw", "L" if depth == 1 else "RGBX"), (right - left) * depth
        start = address_of(data) - top * stride - left * depth
        source = painting.ARRAY, start, 0, image.height, image.width, depth, stride
    task = np.array([(*source, chosen.address, key, painting.WAITING, 0, 0, *size)], TASK)
    return finish(task, chosen.result, stores)


def as_image(pixels: np.ndarray, channels: int) -> Image.Image:
    """From a result of the form `PIXELS`."""
    if channels == 1:
        return Image.frombytes("L", pixels.shape[1::-1], pixels[..., 0].tobytes())
    return Image.frombytes("RGB", pixels.shape[1::-1], pixels.data, "raw", "RGBX")
