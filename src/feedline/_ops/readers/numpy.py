"""The reader of .npy files, and the region of interest that it takes from each."""

from collections.abc import Iterable, Sequence

import numpy as np

from feedline._codecs import npy
from feedline._datasets.file_list import read_file_list
from feedline._datasets.folders import list_arrays
from feedline._datasets.lists import folder_of
from feedline._datasets.names import sample_files
from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._ir.errors import Mistake
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Operator, Sample
from feedline._ops.conversion import convert, round_half_away
from feedline._ops.readers.file import SEARCH_ARGUMENTS, FolderSearch
from feedline._ops.readers.reader import PathReader
from feedline._ops.readers.spans import Spans
from feedline._ops.registry import register
from feedline._ops.schema import Floats, Ints, PerSample, Strings, argument
from feedline._ops.tensor.axes import numbered_axes

_STARTS = ("roi_start", "rel_roi_start")
_ENDS = ("roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape")
_FARTHEST = 2.0**52  # float64 counts exactly up to here


class Region(Operator):
    roi_start: PerSample[Ints | None] = argument(None, "Where the region begins.")
    rel_roi_start: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    roi_end: PerSample[Ints | None] = argument(None, "Where the region ends.")
    rel_roi_end: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    roi_shape: PerSample[Ints | None] = argument(None, "The region's extents.", minimum=0)
    rel_roi_shape: PerSample[Floats | None] = argument(None, "The same, as shares.", minimum=0)
    roi_axes: Ints = argument((), "The axes that the coordinates are for. All, if none are chosen.")
    out_of_bounds_policy: str = argument(
        "error", "What a region past the array gives.", choices=("error", "pad", "trim_to_shape")
    )
    fill_value: float = argument(0.0, "The value to pad with.")

    @property
    def region_arguments(self) -> list[str]:
        return list(filter(self.given, _STARTS + _ENDS))

    def check_region(self) -> None:
        self.exclusive(*_STARTS)
        self.exclusive(*_ENDS)

    def region_in(self, shape: Ints) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end on every axis. They are outside the array only for "pad"."""
        whole = np.array(shape, np.int64)
        axes = list(numbered_axes("roi_axes", self.roi_axes or range(len(shape)), len(shape)))
        start, end = np.zeros(len(shape)), whole.astype(np.float64)
        with np.errstate(all="ignore"):  # infinities become NaN, which is outside any bounds
            start[axes], end[axes] = map(round_half_away, self._ends(whole[axes]))
        is_sound = (start > -_FARTHEST) & (start <= end) & (end < _FARTHEST)
        if self.out_of_bounds_policy == "error":
            is_sound &= (start >= 0) & (end <= whole)
        if not is_sound.all():
            spans = ", ".join(f"{a:.0f}:{b:.0f}" for a, b in zip(start, end, strict=True))
            named = " and ".join(map(repr, self.region_arguments))
            fault = "ends before it starts" if (end < start).any() else "is out of bounds"
            raise ValueError(f"the region [{spans}] from {named} {fault}; the shape is {shape}")
        if self.out_of_bounds_policy == "trim_to_shape":
            start, end = start.clip(0, whole), end.clip(0, whole)
        return start.astype(np.int64), end.astype(np.int64)

    def _ends(self, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = {name: self._values(name, len(extents)) for name in self.region_arguments}
        # Shares are float32, and only a sum of two is wider, so that ties round as in `slice`.
        if given.keys() == {"rel_roi_start", "rel_roi_shape"}:
            shape = given.pop("rel_roi_shape")
            given["rel_roi_end"] = given["rel_roi_start"].astype(np.float64) + shape
        start, end = np.zeros(len(extents)), extents.astype(np.float64)
        for name, values in given.items():
            scale = extents.astype(np.float32) if name.startswith("rel_") else 1
            steps = (values * scale).astype(np.float64)
            if name in _STARTS:
                start = steps
            else:
                end = start + steps if name.endswith("shape") else steps
        return start, end

    def _values(self, name: str, count: int) -> np.ndarray:
        values = np.array(getattr(self, name), np.float32 if name.startswith("rel_") else float)
        if len(values) not in (1, count):
            raise ValueError(f"{name!r} has {len(values)} values for {count} axes")
        return np.broadcast_to(values, count)


@register("readers.numpy")
class NumpyReader(PathReader, Region, FolderSearch):
    """Read the array in each .npy file, or a region of it. Nothing is unpickled.

    The files are named by `files` or `file_list`, or found in `file_root` and below it.
    """

    devices = ("cpu", "gpu")
    hints = PathReader.hints | {"cache_header_information", "register_buffers", "use_o_direct"}
    locations = ("file_root", "file_list", "files", "file_filter", *SEARCH_ARGUMENTS)

    file_root: str | None = argument(None, "The folder to search, or the base of names.")
    file_list: str | None = argument(None, "A UTF-8 file with a name on each line, or CSV.")
    files: Strings | None = argument(None, "The names of the files.")
    file_filter: str | None = argument(
        None, "A pattern for the files to take from the folders. By default `*.npy`, in any case."
    )
    recursive: bool | None = argument(
        None, "False stops at the folders directly in `file_root`. By default all are searched."
    )
    include_hidden: bool = argument(
        False, "Also take folders and files like `.git`, `__MACOSX` and `lost+found`."
    )
    dtype: DataType | None = argument(None, "An element type to cast to.")

    def check(self) -> None:
        super().check()
        self.check_region()
        self.check_listing(self.file_root, self.file_list, self.files)

    def infer(self) -> TensorType:
        return TensorType(self.dtype, layout="")

    def load_index(self) -> int:
        root = self.file_root or ""
        self._name_prefix = ""
        if self.files is not None:
            self.paths = Paths.under(root, sample_files(root, self.files)[0]).mend_backslashes()
            problem = "'files' is empty"
        elif self.file_list:
            root = root or folder_of(self.file_list)
            found = read_file_list(self.file_list, root, has_labels=False)
            self.paths = Paths.packed(root, found.names, found.starts).mend_backslashes()
            problem = f"{access.shown(self.file_list)!r} names no files"
        else:
            is_given = self.file_filter is not None
            pattern = self.file_filter if is_given else "*.npy"
            search = self.search(file_filters=[pattern], case_sensitive=is_given)
            self.paths = Paths.under(root, list_arrays(root, search))
            problem = f"no file in {access.shown(root)!r} or its folders matches {pattern!r}"
            self._name_prefix = "./"  # an object store would take it for a part of the key
        if not self.paths:
            raise ValueError(problem)
        return len(self.paths)

    def name_of(self, index: int, port: int) -> str:
        name = self.paths.shown(index)
        return name if "/" in name else self._name_prefix + name

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return self.paths.identity()

    def spans(self, indices: np.ndarray) -> Spans | None:
        return None if self.region_arguments else Spans.whole(self.paths.select(indices))

    def sample(self, index: int, parts: Sequence[np.ndarray]) -> list[Sample]:
        if not parts:
            return [Sample(self._read_region(self.paths.full(index)))]
        header, start = npy.locate_array(parts[0])
        stored = npy.stored_array(header, parts[0][start:])
        element = self._element(header)
        if stored.dtype == element and stored.flags.c_contiguous and stored.flags.aligned:
            return [Sample(stored)]
        return [Sample(convert(stored, self.context.resources.pool.empty(stored.shape, element)))]

    def _element(self, header: npy.Header) -> np.dtype:
        if self.dtype and header.dtype.kind == "c":
            raise Mistake("the array is complex, so a 'dtype' would drop its imaginary part")
        return self.dtype.numpy if self.dtype else header.dtype.newbyteorder("=")

    def _read_region(self, path: str) -> np.ndarray:
        beginning = np.frombuffer(access.read_range(path, 0, npy.LONGEST_HEADER), np.uint8)
        header, offset = npy.locate_array(beginning, access.size_of(path))
        resources = self.context.resources
        try:
            start, end = self.region_in(header.shape)
            shape = tuple(resources.allowed((end - start).tolist()))
        except ValueError as error:
            raise Mistake(error) from None
        out = resources.pool.empty(shape, self._element(header))
        first, past = start.clip(0, header.shape), end.clip(0, header.shape)
        if (past - first != shape).any():
            out[...] = convert(np.array([self.fill_value]), np.empty(1, out.dtype))
        if (past > first).all():
            window = npy.read_window(path, header, offset, first.tolist(), past.tolist())
            convert(window, out[tuple(map(slice, first - start, past - start))] if shape else out)
        return out
