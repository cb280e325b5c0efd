from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline._formats.containers import tar, tar_index
from feedline._formats.containers.tar import Member
from feedline._ir.element_type import DataType
from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.readers.containers import ContainerReader, extents_of, views_of
from feedline._operators.readers.spans import Spans
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Strings, argument
from feedline._storage.batch import Samples
from feedline._storage.tensor_list import TensorList

_BEHAVIORS = ("", "empty", "skip", "error")
_ABSENT = Member("", 0, 0, "")
_EXTENSIONS_SHOWN = 20


class _Chosen(NamedTuple):
    """The members of one tar that are read. Tables have a column for each output."""

    offsets: np.ndarray
    sizes: np.ndarray
    names: bytes
    name_sizes: np.ndarray


@register("readers.webdataset")
class WebdatasetReader(ContainerReader):
    """Read uncompressed tar archives, with an output for each entry of `ext`.

    Members whose names agree up to the first dot of their last part make a sample. Those whose
    last part starts with a dot are left out.
    """

    kernels: ClassVar[Any] = (*ContainerReader.kernels, tar.first_misfit)
    locations = ("paths", "index_paths")

    paths: Strings = argument(REQUIRED, "The archives.")
    ext: Strings = argument(REQUIRED, "Each output's extension, or several joined by semicolons.")
    index_paths: Strings = argument((), "An index for each archive. Without, they are scanned.")
    case_sensitive_extensions: bool = argument(True, "Whether `ext` tells case apart.")
    dtypes: tuple[DataType, ...] = argument((), "Each output's element type, if not bytes.")
    missing_component_behavior: str = argument(
        "", "For a sample that lacks a member: `empty` (the default), `skip` or `error`."
    )

    def check(self) -> None:
        super().check()
        self.check_paths("paths", "index_paths")
        if not self.ext:
            raise ValueError("'ext' is empty")
        if len(self.dtypes) not in (0, len(self.ext)):
            raise ValueError(f"'ext' has {len(self.ext)} entries, but 'dtypes' {len(self.dtypes)}")
        if DataType.NO_TYPE in self.dtypes:
            raise ValueError("'dtypes' must be types that data can have, not NO_TYPE")
        if (behavior := self.missing_component_behavior).lower() not in _BEHAVIORS:
            problem = f"must be one of empty, skip, error, not {behavior!r}"
            raise ValueError(f"'missing_component_behavior' {problem}")

    def output_count(self) -> int:
        return len(self.ext)

    def infer(self) -> Sequence[TensorType]:
        return [TensorType(dtype, PartialShape.dynamic(1), "") for dtype in self._dtypes]

    def load_index(self) -> int:
        seen: set[str] = set()
        listings = self.listings(self.paths, self.index_paths, tar.scan, tar_index.read_index)
        chosen = [self._choose(self.paths[n], each, seen) for n, each in enumerate(listings)]
        offsets, sizes, names, name_sizes = zip(*chosen, strict=True)
        self._offsets, self._sizes = np.concatenate(offsets), np.concatenate(sizes)
        self._names, self._name_bounds = (
            b"".join(names),
            np.concatenate([[0], *name_sizes]).cumsum(),
        )
        self._elements = [dtype.numpy for dtype in self._dtypes]
        if seen:
            self._report_unmatched(seen)
        return self.deal(self.paths, list(map(len, offsets)))

    def name_of(self, index: int, port: int) -> str:
        if not (offset := self._offsets[index, port]):
            return ""
        start, end = self._name_bounds[index * len(self.ext) + port :][:2]
        name = self._names[start:end].decode(errors="surrogateescape")
        return f"{self.paths[self.file_of(index)]}:{offset}:{name}"

    def place_of(self, index: int) -> str:
        names = (self.name_of(index, port) for port in range(len(self.ext)))
        file = self.file_of(index)
        return next(filter(None, names), f"{self.paths[file]}, sample {index - self._firsts[file]}")

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return [*self._files.identity(), self._firsts, self._offsets, self._sizes]

    def spans(self, indices: np.ndarray) -> Spans:
        # Each member is read with its header, which shows whether the index is right.
        offsets, sizes = self._offsets[indices].T, self._sizes[indices].T
        headers = (offsets > 0) * tar.HEADER
        return Spans(self._files.select(self.file_of(indices)), offsets - headers, sizes + headers)

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[TensorList]:
        batches, misfits = [], []
        for port, (part, dtype) in enumerate(zip(parts, self._elements, strict=True)):
            addresses, sizes = extents_of(part)
            if (slot := tar.first_misfit(addresses, sizes)) >= 0:
                misfits.append((slot, port))
            starts = np.minimum(sizes, tar.HEADER)
            counts = (sizes - starts) // dtype.itemsize
            batches.append(TensorList._of(views_of(part, starts, counts, dtype)))
        if misfits:
            slot, port = min(misfits)
            problem = f"the header of the {self.ext[port]!r} member is damaged"
            raise SampleError(slot, problem + self.or_stale(indices[slot]))
        return batches

    @property
    def _dtypes(self) -> Sequence[DataType]:
        return self.dtypes or [DataType.UINT8] * len(self.ext)

    def _folded(self, extension: str) -> str:
        return extension if self.case_sensitive_extensions else extension.lower()

    def _choose(self, path: str, samples: list[list[Member]], seen: set[str]) -> _Chosen:
        """Each output takes the first member that suits it."""
        ports: dict[str, list[int]] = {}
        for port, options in enumerate(self.ext):
            for option in self._folded(options).split(";"):
                ports.setdefault(option, []).append(port)
        behavior, members = self.missing_component_behavior.lower(), []
        for sample in samples:
            row = [_ABSENT] * len(self.ext)
            for member in reversed(sample):
                seen.add(member.extension)
                for port in ports.get(self._folded(member.extension), ()):
                    row[port] = member
            if behavior in ("", "empty") or _ABSENT not in row:
                members += row
            elif behavior == "error":
                lacks = f"has no {self.ext[row.index(_ABSENT)]!r} member"
                has = ", ".join(repr(member.extension) for member in sample)
                place = f"{sample[0].name!r} at byte {sample[0].offset}"
                raise ValueError(f"in {path!r}, the sample of {place} {lacks}, only {has}")
        offsets = np.array([x.offset for x in members], np.int64).reshape(-1, len(self.ext))
        sizes = np.array([x.size for x in members], np.int64).reshape(offsets.shape)
        for odd in np.flatnonzero(sizes % [dtype.numpy.itemsize for dtype in self._dtypes]):
            member, dtype = members[odd], self._dtypes[int(odd) % len(self.ext)]
            problem = f"{member.size} bytes are no whole number of {dtype.name} values"
            raise ValueError(f"{path!r}, member {member.name!r}: {problem}")
        names = [member.name.encode(errors="surrogateescape") for member in members]
        return _Chosen(offsets, sizes, b"".join(names), np.array(list(map(len, names)), np.int64))

    def _report_unmatched(self, seen: set[str]) -> None:
        found = ", ".join(map(repr, sorted(seen)[:_EXTENSIONS_SHOWN]))
        found = f"the extensions, which start after a name's first dot, are {found}"
        if not self._offsets.any():
            raise ValueError(f"no sample has the members {list(self.ext)}; {found}")
        for port in np.flatnonzero(~self._offsets.any(0)):
            self.warn(f"no member matches {self.ext[port]!r}, so that output is empty; {found}")
