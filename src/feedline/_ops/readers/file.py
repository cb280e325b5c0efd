"""Whole files, named by folders or lists."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline._codecs.media import SAMPLE_KINDS, SampleKind
from feedline._datasets.file_list import read_file_list
from feedline._datasets.folders import Classes, Search, Spellings, list_classes
from feedline._datasets.lists import BASES, folder_of
from feedline._datasets.names import sample_files
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.memory import taken
from feedline._ops.base import Operator
from feedline._ops.readers.reader import PathReader
from feedline._ops.readers.spans import Spans
from feedline._ops.registry import register
from feedline._ops.schema import Argument, Strings, argument
from feedline._storage.batch import Batch, Samples, host_array

_LARGEST_EXACT_FLOAT = 2.0**53


def labels_argument(doc: str) -> Any:
    return _Labels(None, doc)


class _Labels(Argument):
    @property
    def expected(self) -> str:
        return "an array of numbers, or lists of them that are all of one length"

    def convert(self, value: Any) -> np.ndarray:
        """A copy, so that what the caller does to the array later changes no label."""
        try:
            if _is_array(value):
                return np.atleast_1d(host_array(value)).copy()
            is_one = isinstance(value, str | bytes) or not isinstance(value, Iterable)
            return _from_rows([value] if is_one else list(value))
        except (TypeError, ValueError, OverflowError) as error:
            given = reprlib.repr(value)
            raise ValueError(
                f"{self.name!r} must be {self.expected}, not {given}: {error}"
            ) from None


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _from_rows(rows: list[Any]) -> np.ndarray:
    """Arrays keep their type. Plain numbers get 32 bits, unless they need more."""
    if rows and isinstance(rows[0], str):  # as from the lines of a file
        rows = [int(row) if isinstance(row, str) else row for row in rows]
    if rows and _is_array(rows[0]):
        array = host_array([host_array(row) for row in rows])
        if array.ndim > 1 or array.dtype.kind == "f":
            return array
    else:
        array = host_array(rows)
    if array.dtype.kind != "f":
        narrow = array.astype(np.int32)
        return narrow if np.array_equal(narrow, array) else array
    if (abs(array[np.isfinite(array)]) < _LARGEST_EXACT_FLOAT).all():
        return array.astype(np.float32)
    # NumPy rounds integers to floats when only some of them are past the range of int64.
    exact = np.array(rows, object)
    return exact.astype(np.uint64) if all(isinstance(x, int) for x in exact.flat) else array


SEARCH_ARGUMENTS = ("recursive", "include_hidden", "skip_broken_links")


def relative_to_argument(what: str) -> Any:
    doc = (
        f"Where relative names in {what} start: in the current folder (cwd), in the folder of the "
        "list, or in whichever has the file (auto), which refuses a name that is a file in each."
    )
    return argument("auto", doc, choices=BASES)


class FolderSearch(Operator):
    recursive: bool | None = argument(
        None,
        "By default, files at any depth in the class folders are taken. True also takes those in "
        "`file_root` itself as a last class, so a flat folder has the label 0. False takes only "
        "those directly in a class folder.",
    )
    include_hidden: bool | None = argument(
        None,
        "Whether to take folders and files like `.git`, `__MACOSX` and `lost+found`. By default "
        "they are left out, with a warning if that changes labels.",
    )
    skip_broken_links: bool = argument(
        False,
        "Pass over a link that leads nowhere, though it may stand for a folder. With `recursive`, "
        "also a store's keys that have two slashes in a row.",
    )

    def check_search(self, has_list: bool) -> None:
        if self.recursive and has_list:
            raise ValueError(
                "'recursive' searches 'file_root', so it can't go with a list of files"
            )

    def check_listing(self, root: str | None, file_list: str | None, files: Strings | None) -> None:
        self.exclusive("files", "file_list")
        self.check_search(bool(file_list) or files is not None)
        if not (root or file_list or files is not None):
            raise ValueError("needs 'file_root', 'file_list' or 'files'")

    def search(self, **filters: Any) -> Search:
        return Search(**filters, **{name: getattr(self, name) for name in SEARCH_ARGUMENTS})

    def classes(self, root: str, kinds: Sequence[SampleKind], **filters: Any) -> Classes:
        found = list_classes(root, self.search(**filters), Spellings(), kinds)
        for message in found.warnings:
            self.node.origin.warn(message)
        return found


@register("readers.file")
class FileReader(PathReader, FolderSearch):
    """Read whole files, each with a label.

    The files are named by `files`, by `file_list`, or by the folders in `file_root`. In that case
    a file's label is its folder's place in the sorted folders.
    """

    replays = True
    locations = (
        *("file_root", "file_list", "files", "labels"),
        *("file_filters", "dir_filters", "case_sensitive_filter", *SEARCH_ARGUMENTS),
    )

    file_root: str | None = argument(None, "The folder of class folders, or the base of names.")
    file_list: str | None = argument(
        None, "A UTF-8 file with a name and a label on each line, after a space or as CSV."
    )
    files: Strings | None = argument(None, "The names of the files.")
    labels: np.ndarray | None = labels_argument(
        "Labels for `files`, along the first axis. An array keeps its type and the rest of its "
        "shape, and plain numbers get 32 bits if they fit. The default counts from 0."
    )
    file_filters: Strings | None = argument(
        None,
        "Patterns for the files to take from folders. By default these are the images and the "
        "audio, or else the videos, or else the arrays.",
    )
    dir_filters: Strings = argument(("*",), "Patterns for the folders to take.")
    case_sensitive_filter: bool = argument(False, "Whether the patterns tell case apart.")

    def check(self) -> None:
        super().check()
        self.check_listing(self.file_root, self.file_list, self.files)
        for name in ("file_filters", "dir_filters"):
            if getattr(self, name) == ():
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
            raise ValueError(f"{access.shown(self.file_list or 'files')!r} names no files")
        self._labels = np.ascontiguousarray(labels if labels.ndim > 1 else labels[:, np.newaxis])
        return len(self.paths)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        yield from self.paths.identity()
        yield self._labels

    def spans(self, indices: np.ndarray) -> Spans:
        return Spans.whole(self.paths.select(indices))

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[Batch]:
        return [Batch(parts[0]), Batch(taken(self._labels, indices))]

    def _listing(self) -> tuple[Paths, np.ndarray]:
        root = self.file_root or ""
        if self.files is not None:
            files, origins = sample_files(root, self.files)
            paths = Paths.under(root, files).mend_backslashes()
            if self.labels is None:
                return paths, np.arange(len(files), dtype=np.int32)
            return paths, self.labels if origins is None else self.labels[origins]
        if self.file_list:
            root = root or folder_of(self.file_list)
            names, starts, labels, _ = read_file_list(self.file_list, root)
            return Paths.packed(root, names, starts).mend_backslashes(), labels
        found = self.classes(
            root,
            SAMPLE_KINDS,
            file_filters=self.file_filters,
            dir_filters=self.dir_filters,
            case_sensitive=self.case_sensitive_filter,
        )
        return Paths.under(root, found.names), np.array(found.labels, np.int32)
