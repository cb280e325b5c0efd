"""A pipeline's outputs as the types and shapes that TensorFlow was promised."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import tensorflow as tf

from feedline._ir.tensor_type import ENCODED_TYPES, DataType, TensorType
from feedline._storage.tensors import TensorList


def _tf_type(dtype: DataType) -> tf.DType:
    return tf.string if dtype in ENCODED_TYPES else tf.as_dtype(dtype.numpy)


def _require_type(found: DataType, wanted: tf.DType) -> None:
    if _tf_type(found) != wanted:
        names = f"{_tf_type(found).name}, but is declared as {wanted.name}"
        raise ValueError(f"is {names}; change that, or use `fn.cast`")


def spec_of(inferred: TensorType, dtype: Any, shape: Any) -> tf.TensorSpec:
    """What was declared, with the inferred type or shape in place of None."""
    if dtype is None:
        if inferred.dtype is None:
            raise ValueError("has a type that only the data can tell, so declare it")
        dtype = _tf_type(inferred.dtype)
    if not isinstance(dtype, tf.DType):
        raise ValueError(f"needs a tf.DType, not {dtype!r}")
    if inferred.dtype is not None:
        _require_type(inferred.dtype, dtype)
    if shape is None and dtype == tf.string:
        shape = [None]
    elif shape is None and inferred.shape.rank is not None:
        shape = [None, *(x.get_length() if x.is_static else None for x in inferred.shape)]
    return tf.TensorSpec(shape, dtype)


def dense(batch: TensorList, spec: tf.TensorSpec) -> np.ndarray:
    """Text and objects become a string for each sample, of UTF-8 or of JSON."""
    _require_type(batch.dtype, spec.dtype)
    if batch.dtype in ENCODED_TYPES:
        array = np.array([each.tobytes() for each in batch.samples], object)
    elif batch.is_dense_tensor():
        array = batch.as_array()
    else:
        raise ValueError("has samples of different shapes; give them one, as `fn.pad` does")
    if spec.shape.is_compatible_with(array.shape):
        return array
    shapes = set(_matches(array.shape, spec.shape.as_list()))
    if len(shapes) != 1:
        how = "fits in several ways" if shapes else "does not fit"
        raise ValueError(f"has the shape {array.shape}, which {how} the declared {spec.shape}")
    return array.reshape(shapes.pop())


def _matches(found: Sequence[int], wanted: Sequence[int | None]) -> Iterator[tuple[int, ...]]:
    """The shapes that fit, of those that only drop axes of length 1, or only add them."""
    rank = max(len(found), len(wanted))
    for kept in combinations(range(rank), min(len(found), len(wanted))):
        if len(found) == rank:
            shape = tuple(found[axis] for axis in kept)
        else:
            shape = tuple(found[kept.index(x)] if x in kept else 1 for x in range(rank))
        keeps_batch = found[0] == 1 or kept[:1] == (0,)
        keeps_data = [x for x in shape if x != 1] == [x for x in found if x != 1]
        if keeps_batch and keeps_data and tf.TensorShape(wanted).is_compatible_with(shape):
            yield shape


def sparse(batch: TensorList, dtype: tf.DType) -> list[np.ndarray]:
    """The indices, the values and the enclosing shape of samples that may differ in shape."""
    _require_type(batch.dtype, dtype)
    if batch.dtype in ENCODED_TYPES:
        raise ValueError("is text, which can't be sparse")
    samples = [np.asarray(each) for each in batch.samples]
    indices = [np.argwhere(np.ones((1, *each.shape), bool)) for each in samples]
    for number, each in enumerate(indices):
        each[:, 0] = number
    shape = [len(samples), *np.max([each.shape for each in samples], axis=0)]
    values = np.concatenate([each.ravel() for each in samples])
    return [np.concatenate(indices).astype(np.int64), values, np.array(shape, np.int64)]
