"""Typical inputs, as nodes of either library."""

import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BATCH_SIZE = 32

Case = Callable[["Inputs"], Any]


class Inputs:
    """Also stands for the library: `d.fn`, `d.types` and `d.math` are its modules."""

    def __init__(self, library: str, photographs: Sequence[Path]) -> None:
        self._library = library
        self.paths = [photographs[n % len(photographs)] for n in range(BATCH_SIZE)]
        self.random = np.random.default_rng(0)

    def __getattr__(self, module: str) -> Any:
        return self.module(module)

    def module(self, name: str) -> Any:
        return importlib.import_module(f"{self._library}.{name}")

    def feed(self, samples: Sequence[np.ndarray] | np.ndarray, layout: str = "") -> Any:
        """A node that gives these samples as every batch, with no copy."""
        kind = self.tensors.TensorListCPU
        if isinstance(samples, np.ndarray):
            batch = kind(samples, layout)
        else:
            batch = kind([self.tensors.TensorCPU(each, layout) for each in samples])
        first = np.asarray(samples[0])
        dtype = self.types.to_dali_type(first.dtype)
        described = {"layout": layout or None, "dtype": dtype, "ndim": first.ndim}
        return self.fn.external_source(lambda: batch, no_copy=True, **described)

    def pixels(self, side: int = 224) -> np.ndarray:
        return np.stack([_resized(path, side) for path in self.paths])

    def images(self, dtype: Any = np.uint8, side: int = 224) -> Any:
        """Square RGB photographs."""
        return self.feed(self.pixels(side).astype(dtype), "HWC")

    def files(self) -> Any:
        return self.feed([np.fromfile(path, np.uint8) for path in self.paths])

    def numbers(self, low: float, high: float, shape: Sequence[int] = ()) -> Any:
        """Floats that differ from sample to sample."""
        return self.feed(self.random.uniform(low, high, (BATCH_SIZE, *shape)).astype(np.float32))


@functools.cache
def _resized(path: Path, side: int) -> np.ndarray:
    with Image.open(path) as image:
        return np.array(image.convert("RGB").resize((side, side)))
