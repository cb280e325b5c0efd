import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from feedline._formats.containers import caffe, databases, protobuf
from feedline._ir.element_type import DataType
from feedline._ir.errors import Mistake
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.readers.reader import Reader
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Strings, argument


class DatabaseReader(Reader):
    """The values of LMDB databases, in the order of their keys."""

    kernels: ClassVar[Any] = (*Reader.kernels, *protobuf.KERNELS)
    locations = ("path",)

    path: Strings = argument(REQUIRED, "The folders of the LMDB databases.")
    image_available: bool = argument(True, "Whether the records have an image to return.")

    _files: Sequence[str] = ()

    def check(self) -> None:
        super().check()
        if not self.path:
            raise ValueError("'path' is empty")
        if not self.output_count():
            raise ValueError("these arguments leave no output")

    def load_index(self) -> int:
        self._files = list(map(databases.data_file, self.path))
        self._keys = []
        for file in self._files:
            try:
                self._keys.append(databases.list_keys(file))
            finally:
                databases.release(file)
        self._firsts = np.cumsum([0, *(len(keys.bounds) - 1 for keys in self._keys)])
        if not self._firsts[-1]:
            raise ValueError(f"there are no records in {self.path[0]!r}")
        return int(self._firsts[-1])

    def close(self) -> None:
        super().close()
        for file in self._files:
            databases.release(file)

    def name_of(self, index: int, port: int) -> str:
        number, key = self._locate(index)
        return f"{self.path[number]} at key {key.decode(errors='backslashreplace')}"

    def identity(self) -> Iterable[bytes | np.ndarray]:
        for path, keys in zip(self.path, self._keys, strict=True):
            yield from (os.fsencode(os.path.basename(path.rstrip("/"))), *keys)

    def value(self, index: int) -> np.ndarray:
        number, key = self._locate(index)
        return databases.read_value(self._files[number], key)

    def _locate(self, index: int) -> tuple[int, bytes]:
        number = int(self._firsts.searchsorted(index, "right")) - 1
        return number, self._keys[number].at(index - self._firsts[number])


@register("readers.caffe")
class CaffeReader(DatabaseReader):
    """Read Caffe's LMDB databases: each `Datum`'s bytes and label. It needs the `lmdb` extra."""

    label_available: bool = argument(True, "Whether the records have a label to return.")

    def output_count(self) -> int:
        return self.image_available + self.label_available

    def infer(self) -> Sequence[TensorType]:
        dtypes = [DataType.UINT8] * self.image_available + [DataType.INT32] * self.label_available
        return [TensorType(dtype, PartialShape.dynamic(1), "") for dtype in dtypes]

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        datum = caffe.read_datum(self.value(index))
        if self.image_available and datum.has_floats and not len(datum.data):
            raise Mistake("the Datum has 'float_data' in place of bytes, which is not supported")
        arrays = [datum.data] * self.image_available + [datum.label] * self.label_available
        return [Sample(array) for array in arrays]
