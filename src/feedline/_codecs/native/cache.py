"""Decoded images, kept whole under the digest of their file until the limit is reached.

Nothing is ever dropped. Each epoch reads every file once, so no other set would be hit more often.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._codecs.native.digests import digest_of_any
from feedline._native.hashing import derive_key
from feedline._native.jit import Bytes, Int64s, kernel
from feedline._native.memory import address_of
from feedline._storage import records


class DecodedCache(records.Store):
    """Kernels keep what a native codec decodes, and `through` keeps what a library does."""

    def stats(self) -> dict[str, int]:
        return dict(zip(("files", "bytes"), self.counts(), strict=False))

    def through(
        self,
        file: np.ndarray,
        form: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        decode: Callable[[], np.ndarray],
    ) -> np.ndarray | None:
        """The image in the form that the text names. None if it is not kept, and can't be."""
        if not self.has_limit:
            return None
        store, size = self.words, math.prod(shape) * dtype.itemsize
        number = derive_key(form, *shape, dtype.str)
        start, has_room = _look_up(store, file, number, size)
        if start:
            return np.ndarray(shape, dtype, store.data.toreadonly(), start)
        if not has_room:
            return None
        image = np.ascontiguousarray(decode())
        if (image.shape, image.dtype) == (tuple(shape), dtype):
            _keep(store, file, number, image.reshape(-1).view(np.uint8))
        return image


@kernel(nogil=True)
def _look_up(store: Int64s, file: Bytes, form: int, size: int) -> tuple[int, bool]:
    """The byte at which the image begins, or 0, and whether there is room for it."""
    kept = records.find(store, digest_of_any(file, form), records.words_for(size))
    return address_of(kept) - address_of(store) if len(kept) else 0, records.has_room(store, size)


@kernel(nogil=True)
def _keep(store: Int64s, file: Bytes, form: int, image: Bytes) -> None:
    records.offer(store, digest_of_any(file, form), image)
