"""The datasets whose `__getitem__` is known, so that native code can take its place."""

import bisect
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch.utils import data

from feedline._codecs.native.cache import DecodedCache
from feedline._recipes import painting
from feedline._recipes.painter import address_of
from feedline._storage.batch import BYTE

_LIBRARIES = ("torch.", "torchvision.", "timm.")


def _class(module: str, name: str) -> Any:
    """None unless the user has imported it."""
    return getattr(sys.modules.get(module), name, None)


def _is_the_librarys(function: Any) -> bool:
    """And not what a user has put in its place."""
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(_LIBRARIES)


def _is_plain(dataset: Any, known: Any) -> bool:
    """Whether it gets its samples as that class does."""
    kind, methods = dataset.__class__, ("__getitem__", "__getitems__")
    return (
        known is not None
        and issubclass(kind, known)
        and all(getattr(kind, name, None) is getattr(known, name, None) for name in methods)
        and _is_the_librarys(kind.__getitem__)
        and not isinstance(getattr(kind, "transform", None), property)
    )


def leaves_of(dataset: Any) -> Iterator[Any]:
    """The datasets under any subsets and concatenations."""
    if _is_plain(dataset, data.Subset):
        yield from leaves_of(dataset.dataset)
    elif _is_plain(dataset, data.ConcatDataset):
        yield from (leaf for each in dataset.datasets for leaf in leaves_of(each))
    else:
        yield dataset


def groups_of(dataset: Any, indices: Sequence[int], slots: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each leaf that has some of these samples, with their indices in it, and their slots."""
    if _is_plain(dataset, data.Subset):
        yield from groups_of(dataset.dataset, [dataset.indices[x] for x in indices], slots)
    elif _is_plain(dataset, data.ConcatDataset):
        ends, members = dataset.cumulative_sizes, dict[int, list[tuple[int, int]]]()
        for index, slot in zip(indices, slots, strict=True):
            part = bisect.bisect_right(ends, index := range(ends[-1])[index])
            members.setdefault(part, []).append((index - (part and ends[part - 1]), slot))
        for part, pairs in members.items():
            own, places = zip(*pairs, strict=True)
            yield from groups_of(dataset.datasets[part], own, np.array(places))
    else:
        yield dataset, indices, slots


class Files:
    channels = 3

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    @property
    def samples(self) -> Sequence[tuple[Any, Any]]:
        return self.dataset.samples

    def describe(self, indices: Sequence[int], tasks: np.ndarray, slots: Any) -> tuple[Any, Any]:
        """Fill in the tasks' sources. Returns the labels, and what the tasks point to."""
        paths, labels = zip(*map(self.samples.__getitem__, indices), strict=True)
        text = np.frombuffer(os.fsencode("\0".join(["", *map(os.fspath, paths), ""])), np.uint8)
        tasks["source"][slots] = painting.PATH
        tasks["address"][slots] = np.flatnonzero(text[:-1] == 0) + (address_of(text) + 1)
        return labels, text

    def open(self, index: int, cache: DecodedCache) -> Image.Image | None:
        """With Pillow. None leaves the sample to the dataset's own code."""
        with open(self.samples[index][0], "rb") as file:
            image, kept = Image.open(file), None
            if cache.has_limit:
                content, shape = np.fromfile(file.name, BYTE), (image.height, image.width, 3)
                kept = cache.through(
                    content, "RGB", shape, BYTE, lambda: np.asarray(image.convert("RGB"))
                )
            return image.convert("RGB") if kept is None else Image.fromarray(kept)


class _TimmFiles(Files):
    @property
    def samples(self) -> Sequence[tuple[Any, Any]]:
        return self.dataset.reader.samples

    def open(self, index: int, cache: DecodedCache) -> Image.Image | None:
        try:
            return super().open(index, cache)
        except OSError:
            return None  # timm logs it, and takes the next sample


class Arrays:
    def __init__(self, dataset: Any, channels: int) -> None:
        self.dataset, self.channels = dataset, channels

    def describe(self, indices: Sequence[int], tasks: np.ndarray, slots: Any) -> tuple[Any, Any]:
        rows, targets = np.array(indices, np.int64), self.dataset.targets
        images = np.ascontiguousarray(np.asarray(self.dataset.data)[rows])
        (size, stride), (height, width) = images.strides[:2], images.shape[1:3]
        given = painting.ARRAY, address_of(images) + size * np.arange(len(rows)), height, width
        names = "source", "address", "height", "width", "depth", "stride"
        for name, value in zip(names, (*given, self.channels, stride), strict=True):
            tasks[name][slots] = value
        if self.channels == 1:  # MNIST makes plain numbers of them
            is_listed = isinstance(targets, list)
            labels = map(targets.__getitem__, indices) if is_listed else targets[rows].tolist()
            return list(map(int, labels)), images
        return list(map(targets.__getitem__, indices)), images

    def open(self, index: int, cache: DecodedCache) -> Image.Image | None:
        return Image.fromarray(np.asarray(self.dataset.data[index]))


def _holds_pixels(dataset: Any, *channels: int) -> bool:
    if not hasattr(dataset.data, "__array__") or getattr(dataset.data, "is_cuda", False):
        return False
    pixels = np.asarray(dataset.data)
    return pixels.dtype == np.uint8 and pixels.ndim >= 3 and pixels.shape[3:] == channels


def source_of(dataset: Any) -> Files | Arrays | str:
    """Or why it must run its own code."""
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and _is_plain(dataset, folder.DatasetFolder):
        uses_pillow = sys.modules["torchvision"].get_image_backend() == "PIL"
        loaders = folder.pil_loader, *([folder.default_loader] if uses_pillow else [])
        is_usual = dataset.loader in loaders and all(map(_is_the_librarys, loaders))
        return Files(dataset) if is_usual else "it has a loader of its own"
    for name, channels in ("CIFAR10", (3,)), ("MNIST", ()):
        if _is_plain(dataset, _class("torchvision.datasets", name)):
            is_usual = _holds_pixels(dataset, *channels)
            return Arrays(dataset, *channels or [1]) if is_usual else "its `data` is not bytes"
    if _is_plain(dataset, _class("timm.data.dataset", "ImageDataset")):
        reader = _class("timm.data.readers.reader_image_folder", "ReaderImageFolder")
        has_more = dataset.load_bytes or getattr(dataset, "additional_features", None)
        if _is_plain(dataset.reader, reader) and dataset.input_img_mode == "RGB" and not has_more:
            return _TimmFiles(dataset)
        return "it does not read RGB images from folders"
    return "it has its own `__getitem__`"
