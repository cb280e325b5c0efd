"""The LMDB readers of Caffe and Caffe2."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._datasets import lmdb, protobuf
from feedline._datasets.names import shard_files
from feedline._io import access
from feedline._ir.errors import Mistake
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Sample
from feedline._ops.readers.containers import SpanReader
from feedline._ops.readers.spans import Spans
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Strings, argument


class DatabaseReader(SpanReader):
    """The values of LMDB databases, in the order of their keys."""

    locations = ("path",)

    path: Strings = argument(REQUIRED, "The LMDB databases: their folders, or their files.")
    image_available: bool = argument(True, "Whether the records have an image to return.")

    def check(self) -> None:
        super().check()
        if not self.path:
            raise ValueError("'path' is empty")
        if not self.output_count():
            raise ValueError("these arguments leave no output")

    def load_index(self) -> int:
        self._given = shard_files(self.path)
        self.keep_shards(files := list(map(lmdb.data_file, self._given)))
        self._databases = list(map(lmdb.scan, files))
        return self.count_samples(files, [len(x.offsets) for x in self._databases])

    def name_of(self, index: int, port: int) -> str:
        file, record = self._locate(index)
        key = self._databases[file].key(record).decode(errors="backslashreplace")
        return f"{access.shown(self._given[file])} at key {key}"

    def identity(self) -> Iterable[bytes | np.ndarray]:
        for path, database in zip(self._given, self._databases, strict=True):
            name = os.path.basename(access.shown(path).rstrip("/"))
            yield from (os.fsencode(name), database.keys, database.key_bounds)

    def spans(self, indices: np.ndarray) -> Spans:
        files, records = self._locate(indices)
        offsets, sizes = np.empty((2, 1, len(indices)), np.int64)
        for file in np.unique(files).tolist():
            database, slots = self._databases[file], files == file
            offsets[0, slots] = database.offsets[records[slots]]
            sizes[0, slots] = database.sizes[records[slots]]
        return Spans(self._files.select(files), offsets, sizes)

    def value(self, index: int, parts: Sequence[np.ndarray]) -> np.ndarray:
        file, record = self._locate(index)
        return self._databases[file].value(record, parts[0])

    def _locate(self, indices: Any) -> tuple[Any, Any]:
        files = self._firsts.searchsorted(indices, "right") - 1
        return files, indices - self._firsts[files]


@register("readers.caffe")
class CaffeReader(DatabaseReader):
    """Read Caffe's LMDB databases: each `Datum`'s bytes and label."""

    label_available: bool = argument(True, "Whether the records have a label to return.")

    def output_count(self) -> int:
        return self.image_available + self.label_available

    def infer(self) -> Sequence[TensorType]:
        dtypes = [DataType.UINT8] * self.image_available + [DataType.INT32] * self.label_available
        return [TensorType(dtype, PartialShape.dynamic(1), "") for dtype in dtypes]

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        datum = protobuf.read_datum(self.value(index, parts))
        if self.image_available and datum.has_floats and not len(datum.data):
            raise Mistake("the Datum has 'float_data' in place of bytes, which is not supported")
        arrays = [datum.data] * self.image_available + [datum.label] * self.label_available
        return [Sample(array) for array in arrays]


_SINGLE, _SPARSE, _DENSE, _WEIGHTED, _NO_LABEL = range(5)


@register("readers.caffe2")
class Caffe2Reader(DatabaseReader):
    """Read Caffe2's LMDB databases.

    The outputs are those asked for of the image, the label, the additional inputs and the box.
    """

    label_type: int = argument(
        _SINGLE,
        "What follows the image: one label (0), the indices of several (1), a vector (2), indices "
        "and weights (3), or no label (4). Indices come out as a vector of `num_labels`.",
        choices=range(5),
    )
    num_labels: int = argument(1, "The number of classes, for labels given as indices.", minimum=1)
    additional_inputs: int = argument(0, "How many more tensors follow the label.", minimum=0)
    bbox: bool = argument(False, "Whether to return the four integers that end a record.")

    def output_count(self) -> int:
        has_label = self.label_type != _NO_LABEL
        return self.image_available + has_label + self.additional_inputs + self.bbox

    def infer(self) -> Sequence[TensorType]:
        flat = PartialShape.dynamic(1)
        types = [TensorType(DataType.UINT8, layout="")] * self.image_available
        types += [TensorType(None, flat, "")] * (self.output_count() - len(types) - self.bbox)
        return types + [TensorType(DataType.INT32, flat, "")] * self.bbox

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        tensors, arrays = iter(protobuf.read_tensors(self.value(index, parts))), []
        if self.image_available:
            arrays.append(_take(tensors, "an image", is_bytes=True))
        if self.label_type != _NO_LABEL:
            arrays.append(self._label(tensors))
        arrays += [_take(tensors, "an additional input") for _ in range(self.additional_inputs)]
        if self.bbox:
            arrays.append(box := next(tensors, np.empty(0, np.int32)))
            if box.dtype != np.int32 or len(box) not in (0, 4):
                raise ValueError(f"the box is {box.dtype}{list(box.shape)}, not int32[4]")
        return [Sample(array) for array in arrays]

    def _label(self, tensors: Iterator[np.ndarray]) -> np.ndarray:
        label = _take(tensors, "a label")
        if self.label_type == _SINGLE and len(label) != 1:
            raise ValueError(f"the label has {len(label)} values, but 'label_type' is 0")
        if self.label_type in (_SINGLE, _DENSE):
            return label
        classes = self.num_labels
        if len(outside := label[~((label >= 0) & (label < classes) & (label == label.round()))]):
            raise ValueError(f"the label {outside[0]} is no index below 'num_labels', {classes}")
        weights = np.ones_like(label)
        if self.label_type == _WEIGHTED:
            weights = _take(tensors, "the labels' weights").astype(np.float32)
            if len(weights) != len(label):
                raise ValueError(f"there are {len(weights)} weights for {len(label)} labels")
        vector = np.zeros(classes, weights.dtype)
        vector[label.astype(np.int64)] = weights
        return vector


def _take(tensors: Iterator[np.ndarray], role: str, is_bytes: bool = False) -> np.ndarray:
    if (tensor := next(tensors, None)) is None:
        raise ValueError(f"the record ends where {role} should be")
    if (tensor.dtype == np.uint8) != is_bytes:
        raise ValueError(f"the record has {'numbers' if is_bytes else 'bytes'} in place of {role}")
    return tensor
