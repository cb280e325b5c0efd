import os
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from feedline.formats.file_list import Listing, list_folders, read_file_list
from feedline.ir.element_type import DataType
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.readers.paths import Paths
from feedline.operators.readers.reader import Reader
from feedline.operators.readers.spans import Spans
from feedline.operators.registry import register
from feedline.operators.schema import Ints, Strings, argument
from feedline.storage.batch import Samples
from feedline.storage.tensor_list import TensorList

_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
_DECODABLE_BUT_UNLISTED = {".avif", ".gif", ".j2k", ".jfif"}


@register("readers.file")
class FileReader(Reader):
    """Read whole files, each with an integer label.

    The files are named by `files`, by `file_list`, or by the folders in `file_root`. In that case
    a file's label is its folder's place in the sorted folders.
    """

    locations = ("file_root", "file_list", "files", "labels", "file_filters", "dir_filters")

    file_root: str | None = argument(None, "The folder of class folders, or the base of names.")
    file_list: str | None = argument(None, "A UTF-8 file with a name and a label on each line.")
    files: Strings | None = argument(None, "The names of the files.")
    labels: Ints | None = argument(None, "Labels for `files`. The default counts from 0.")
    file_filters: Strings = argument(
        tuple(f"*.{extension}" for extension in _EXTENSIONS.split()),
        "Patterns for the files to take from the folders.",
    )
    dir_filters: Strings = argument(("*",), "Patterns for the folders to take.")
    case_sensitive_filter: bool = argument(False, "Whether the patterns tell case apart.")

    def check(self) -> None:
        super().check()
        self.exclusive("files", "file_list")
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
        return content, TensorType(DataType.INT32, PartialShape([1]), "")

    def load_index(self) -> int:
        root, listing = self._listing()
        if not listing:
            raise ValueError(f"{self.file_list or 'files'!r} names no files")
        names, labels = zip(*listing, strict=True)
        limits = np.iinfo(np.int32)
        if min(labels) < limits.min or max(labels) > limits.max:
            raise ValueError(f"the label {max(labels, key=abs)} does not fit in 32 bits")
        self.paths = Paths.under(root, names)
        self._labels = np.array(labels, np.int32)[:, np.newaxis]
        return len(names)

    def name_of(self, index: int, port: int) -> str:
        return self.paths[index]

    def place_of(self, index: int) -> str:
        return self.paths.full(index)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return [*self.paths.identity(), self._labels]

    def spans(self, indices: np.ndarray) -> Spans:
        return Spans.whole(self.paths.select(indices))

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[TensorList]:
        return [TensorList._of(parts[0]), TensorList._of(self._labels.take(indices, 0))]

    def _listing(self) -> tuple[str, Listing]:
        root = self.file_root or ""
        if self.files is not None:
            return root, list(zip(self.files, self.labels or range(len(self.files)), strict=True))
        if self.file_list:
            return root or os.path.dirname(self.file_list), read_file_list(self.file_list)
        filters = self.file_filters, self.dir_filters, self.case_sensitive_filter
        listing, passed_over = list_folders(root, *filters)
        if not listing:
            raise ValueError(f"no folder in {root!r} holds a file that matches 'file_filters'")
        if not self.given("file_filters") and (images := passed_over & _DECODABLE_BUT_UNLISTED):
            kinds = ", ".join(sorted(images))
            message = f"{kinds} files in {root!r} are left out; add them to 'file_filters'"
            warnings.warn(self.node.origin.cite(message), stacklevel=1)
        return root, listing
