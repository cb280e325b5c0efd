"""Conversion between element types, which ONNX's `Cast` neither rounds nor saturates."""

from typing import Any

import numpy as np

from feedline._backends.onnx.draft import Array, Term, where
from feedline._operators.conversion import convert


def converted(values: Array, dtype: np.dtype[Any], truncates: bool = False) -> Array:
    """As `convert` does it, or with fractions cut off."""
    if values.dtype == dtype:
        return values
    if not isinstance(values, Term):
        cut = truncates and values.dtype.kind == "f" and dtype.kind in "iu"
        return convert(
            np.asarray(np.trunc(values) if cut else values), np.empty(values.shape, dtype)
        )
    if dtype.kind == "f" or values.dtype.kind == "b":
        return values.astype(dtype)
    if values.dtype.kind == "f":
        reals = values.astype(np.promote_types(values.dtype, np.float32))
        return ~(np.abs(reals) < 0.5) if dtype.kind == "b" else _whole(reals, dtype, truncates)
    if dtype.kind == "b":
        return values.astype(np.float32) != 0
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype)
    ours, theirs = np.iinfo(values.dtype), np.iinfo(dtype)
    wide = np.promote_types(values.dtype, np.int32) if ours.bits < 64 else ours.dtype
    work: Any = values.astype(wide)  # a term, which NumPy's functions also take
    return np.clip(work, max(ours.min, theirs.min), min(ours.max, theirs.max)).astype(dtype)


def _whole(reals: Array, dtype: np.dtype[Any], truncates: bool) -> Array:
    limits, real = np.iinfo(dtype), reals.dtype.type
    is_exact = int(real(limits.max)) == limits.max
    highest = real(limits.max) if is_exact else np.nextafter(real(limits.max), real(0))
    reals = where(np.isnan(reals), 0, reals)
    bounded: Array = np.clip(reals, limits.min, highest)
    # Adding a whole half would carry the number just below it up to 1.
    half = 0 if truncates else np.nextafter(real(0.5), real(0))
    if dtype.kind == "u":
        whole = np.floor(bounded + half).astype(dtype)
    else:
        whole = (np.floor(np.abs(bounded) + half) * np.sign(bounded)).astype(dtype)
    if is_exact:
        return whole
    return whole + (reals > highest).astype(dtype) * (limits.max - int(highest))
