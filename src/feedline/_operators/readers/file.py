import os
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from feedline._formats import access
from feedline._formats.file_list import read_file_list
from feedline._formats.folders import FILE_FILTERS, Spellings, list_classes
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.readers.labels import labels_argument
from feedline._operators.readers.paths import Paths
from feedline._operators.readers.reader import Reader
from feedline._operators.readers.spans import Spans
from feedline._operators.registry import register
from feedline._operators.schema import Strings, argument
from feedline._storage.batch import Samples
from feedline._storage.tensor_list import TensorList

_SPELLINGS = Spellings(recursive="recursive=True", file_filters="'file_filters'")


@register("readers.file")
class FileReader(Reader):
    """Read whole files, each with a label.

    The files are named by `files`, by `file_list`, or by the folders in `file_root`. In that case
    a file's label is its folder's place in the sorted folders.
    """

    locations = (
        *("file_root", "file_list", "files", "labels"),
        *("file_filters", "dir_filters", "case_sensitive_filter", "recursive"),
    )

    file_root: str | None = argument(None, "The folder of class folders, or the base of names.")
    file_list: str | None = argument(None, "A UTF-8 file with a name and a label on each line.")
    files: Strings | None = argument(None, "The names of the files.")
    labels: np.ndarray | None = labels_argument(
        "Labels for `files`, along the first axis. An array keeps its type and the rest of its "
        "shape, and plain numbers get 32 bits if they fit. The default counts from 0."
    )
    file_filters: Strings = argument(FILE_FILTERS, "Patterns for the files to take from folders.")
    dir_filters: Strings = argument(("*",), "Patterns for the folders to take.")
    case_sensitive_filter: bool = argument(False, "Whether the patterns tell case apart.")
    recursive: bool = argument(
        False,
        "Also take the files below the class folders. Those in `file_root` itself are a last "
        "class, so a flat folder has the label 0.",
    )

    def check(self) -> None:
        super().check()
        self.exclusive("files", "file_list")
        if self.recursive and (self.file_list or self.files is not None):
            raise ValueError(
                "'recursive' searches 'file_root', so it can't go with a list of files"
            )
        if not (self.file_root or self.file_list or self.files is not None):
            raise ValueError("needs 'file_root', 'file_list' or 'files'")
        for name in ("file_filters", "dir_filters"):
            if not getattr(self, name):
                raise ValueError(f"{name!r} is empty")
        if self.labels is not None and len(self.labels) != len(self.files or ()):
            counts = f"{len(self.labels)} labels for {len(self.files or ())} files"
            raise ValueError(f"'labels' goes with 'files', but there are {counts}")

    def output_count(self) -> int:
        return 2

    def infer(self) -> Sequence[TensorType]:
        content = TensorType(DataType.UINT8, PartialShape.dynamic(1), "")
        if self.labels is None:
            return content, TensorType(DataType.INT32, PartialShape([1]), "")
        shape = PartialShape(self.labels.shape[1:] or [1])
        return content, TensorType(DataType.of(self.labels.dtype), shape, "")

    def load_index(self) -> int:
        self.paths, labels = self._listing()
        if not self.paths:
            raise ValueError(f"{self.file_list or 'files'!r} names no files")
        self._labels = labels if labels.ndim > 1 else labels[:, np.newaxis]
        return len(self.paths)

    def name_of(self, index: int, port: int) -> str:
        return self.paths[index]

    def place_of(self, index: int) -> str:
        return self.paths.full(index)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        yield from self.paths.identity()
        yield self._labels

    def spans(self, indices: np.ndarray) -> Spans:
        return Spans.whole(self.paths.select(indices))

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[TensorList]:
        return [TensorList._of(parts[0]), TensorList._of(self._labels.take(indices, 0))]

    def _listing(self) -> tuple[Paths, np.ndarray]:
        root = self.file_root or ""
        if self.files is not None:
            places = np.arange(len(self.files), dtype=np.int32)
            return Paths.under(root, self.files), places if self.labels is None else self.labels
        if self.file_list:
            names, starts, labels = read_file_list(self.file_list)
            return Paths.packed(root or _folder_of(self.file_list), names, starts), labels
        file_filters = self.file_filters if self.given("file_filters") else None
        filters = file_filters, self.dir_filters, self.case_sensitive_filter
        found = list_classes(root, *filters, self.recursive, _SPELLINGS)
        for message in found.warnings:
            warnings.warn(self.node.origin.cite(message), stacklevel=1)
        return Paths.under(root, found.names), np.array(found.labels, np.int32)


def _folder_of(path: str) -> str:
    return path[: path.rindex("/") + 1] if access.is_remote(path) else os.path.dirname(path)
