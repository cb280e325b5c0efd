"""The reader of tar archives whose members, grouped by name, are samples."""

import functools
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._codecs.media import medium_named
from feedline._datasets import tar, tar_samples
from feedline._datasets.index_files import quoted
from feedline._datasets.tar import Member
from feedline._datasets.tar_columns import ALIKE, EXACT, UNSUITED, Chosen, Columns
from feedline._datasets.tar_samples import Listing, Sample
from feedline._io.access import shown
from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.readers.containers import ContainerReader, extents_of, views_of
from feedline._ops.readers.members import PARSED, Parser, parser_for
from feedline._ops.readers.spans import Spans
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Argument, Strings, argument
from feedline._storage.batch import Batch, Samples

_BEHAVIORS = ("empty", "skip", "error")
_ABSENT = Member("", 0, 0, "")
_EXTENSIONS_SHOWN = 20
_PAPERWORK = re.compile(r"(?i)(?:.*/)?(?:readme|licen[cs]e|copying|notice|changelog|citation)\.")


class ParseArgument(Argument):
    @property
    def expected(self) -> str:
        return "True, False or a list of entries of 'ext'"

    def convert(self, value: Any) -> Any:
        if isinstance(value, bool | np.bool_):
            return bool(value)
        return Argument.convert(replace(self, kind=str, is_list=True), value)


@register("readers.webdataset")
class WebdatasetReader(ContainerReader):
    """Read tar archives, which may be compressed, with an output for each entry of `ext`.

    A member's name is a key and an extension, and members with one key make a sample. Names whose
    last part starts with a dot, or has none, are left out.
    """

    locations = ("paths", "index_paths")

    paths: Strings = argument(REQUIRED, "The archives.")
    ext: Strings = argument(REQUIRED, "Each output's extension, or several joined by semicolons.")
    index_paths: Strings = argument((), "An index for each archive. Without, they are scanned.")
    case_sensitive_extensions: bool | None = argument(
        None, "Whether `ext` tells case apart. By default, another case does if none is exact."
    )
    dtypes: tuple[DataType, ...] = argument((), "Each output's element type, if not bytes.")
    parse: Any = ParseArgument(
        False,
        "Whether `cls`, `txt`, `json` and `npy` members give a label, a string, an object and an"
        " array, and not bytes. Or the entries of `ext` that do.",
    )
    missing_component_behavior: str | None = argument(
        None,
        "For a sample that lacks a member: `empty`, `skip` or `error`. By default it is an error,"
        " but a file that is no sample, such as a README, is left out.",
    )
    dotted_keys: bool | None = argument(
        None,
        "Whether a key runs up to one of `ext`, and not to the first dot. By default the names"
        " decide, unless `missing_component_behavior` is given.",
    )
    repeated_keys: bool = argument(
        True, "Whether a name that comes twice in a row starts a new sample, or is ignored."
    )
    follow_symlinks: bool = argument(True, "Whether a scan takes symbolic links as members.")
    include_hidden: bool = argument(
        False, "Also read `__MACOSX` and the folders whose names start with a dot."
    )

    def check(self) -> None:
        super().check()
        if not self.ext:
            raise ValueError("'ext' is empty")
        if len(self.dtypes) not in (0, len(self.ext)):
            raise ValueError(f"'ext' has {len(self.ext)} entries, but 'dtypes' {len(self.dtypes)}")
        if DataType.NO_TYPE in self.dtypes:
            raise ValueError("'dtypes' must be types that data can have, not NO_TYPE")
        if {DataType.STRING, DataType.PYTHON_OBJECT} & set(self.dtypes):
            raise ValueError("'dtypes' is for numbers; set 'parse' to get strings and objects")
        self._check_parse()
        if self._behavior not in (None, *_BEHAVIORS):
            problem = f"must be one of empty, skip, error, not {self.missing_component_behavior!r}"
            raise ValueError(f"'missing_component_behavior' {problem}")

    def output_count(self) -> int:
        return len(self.ext)

    def infer(self) -> Sequence[TensorType]:
        return [
            parser.output_type(may_lack=self._behavior == "empty")
            if parser
            else TensorType(dtype, PartialShape.dynamic(1), "")
            for parser, dtype in zip(self._find_parsers(), self._dtypes, strict=True)
        ]

    def load_index(self) -> int:
        self._paths, indexes = self.located(tar.ENDINGS)
        self._parsers = self._find_parsers()
        self._elements = [dtype.numpy for dtype in self._dtypes]
        self._ports: dict[str, tuple[list[int], list[int]]] = {}
        self._suits: dict[tuple[str, ...], np.ndarray | None] = {}
        self._seen: set[str] = set()
        self._strays: list[str] = []
        read_index = functools.partial(tar_samples.read_index, compressed=self.compressed)
        chosen = [
            self._choose_plainly(listing) or self._choose(n, self._samples(n, listing))
            for n, listing in enumerate(self.listings(self._paths, indexes, self._scan, read_index))
        ]
        offsets, sizes, names, name_sizes = zip(*chosen, strict=True)
        self._offsets, self._sizes = np.concatenate(offsets), np.concatenate(sizes)
        self._names = b"".join(names)
        self._name_bounds = np.concatenate([[0], *name_sizes]).cumsum()
        if self._seen:
            self._report_unmatched()
        return self.count_samples(self._paths, list(map(len, offsets)))

    def name_of(self, index: int, port: int) -> str:
        if not (offset := self._offsets[index, port]):
            return ""
        name = self._member_name(index, port)
        return f"{shown(self._paths[self.file_of(index)])}:{offset}:{name}"

    def path_of(self, index: int) -> str:
        """Its first member, as if the archive were a folder."""
        name = self._member_name(index, 0)
        return f"{shown(self._paths[self.file_of(index)])}/{name or index}"

    def place_of(self, index: int) -> str:
        names = (self.name_of(index, port) for port in range(len(self.ext)))
        file = self.file_of(index)
        unnamed = f"{shown(self._paths[file])}, sample {index - self._firsts[file]}"
        return next(filter(None, names), unnamed)

    def spans(self, indices: np.ndarray) -> Spans:
        # Each member is read with its header, which shows whether the index is right.
        offsets, sizes = self._offsets[indices].T, self._sizes[indices].T
        headers = (offsets > 0) * tar.HEADER
        return Spans(self._files.select(self.file_of(indices)), offsets - headers, sizes + headers)

    def outputs(self, indices: np.ndarray, parts: Sequence[Samples]) -> list[Batch]:
        contents, misfits = [], []
        for port, (part, dtype) in enumerate(zip(parts, self._elements, strict=True)):
            addresses, sizes = extents_of(part)
            if (slot := tar.first_misfit(addresses, sizes)) >= 0:
                misfits.append((slot, port))
            starts = np.minimum(sizes, tar.HEADER)
            contents.append(views_of(part, starts, (sizes - starts) // dtype.itemsize, dtype))
        if misfits:
            slot, port = min(misfits)
            problem = f"the header of the {self.ext[port]!r} member is damaged"
            raise SampleError(slot, problem + self.or_stale(indices[slot]))
        return [Batch(self._parsed(indices, port, each)) for port, each in enumerate(contents)]

    def _parsed(self, indices: np.ndarray, port: int, contents: Samples) -> Samples:
        if not (parser := self._parsers[port]):
            return contents
        try:
            return parser.batch(contents, self._offsets[indices, port] > 0)
        except SampleError as error:
            name = self._member_name(indices[error.index], port) or self.ext[port]
            raise SampleError(error.index, f"the member {name!r} {error}") from None

    def _member_name(self, index: int, port: int) -> str:
        start, end = self._name_bounds[index * len(self.ext) + port :][:2]
        return self._names[start:end].decode(errors="surrogateescape")

    def _find_parsers(self) -> list[Parser | None]:
        asked = self.ext if self.parse is True else self.parse or ()
        return [parser_for(entry) if entry in asked else None for entry in self.ext]

    def _check_parse(self) -> None:
        for entry in () if isinstance(self.parse, bool) else self.parse:
            if entry not in self.ext:
                raise ValueError(f"'parse' has {entry!r}, which is not in 'ext'")
            if not parser_for(entry):
                raise ValueError(f"'parse' has {entry!r}, but knows only {', '.join(PARSED)}")
        for entry, parser, dtype in zip(self.ext, self._find_parsers(), self._dtypes, strict=True):
            if parser and dtype is not DataType.UINT8:
                problem = f"so its entry of 'dtypes' must be UINT8, not {dtype.name}"
                raise ValueError(f"{entry!r} is parsed from bytes, {problem}")

    @property
    def _dtypes(self) -> Sequence[DataType]:
        return self.dtypes or [DataType.UINT8] * len(self.ext)

    @property
    def _behavior(self) -> str | None:
        given = self.missing_component_behavior
        return None if given is None else given.lower() or "empty"  # as DALI takes ""

    def _ports_of(self, extension: str) -> tuple[list[int], list[int]]:
        """The outputs that take this extension, and those that do for want of a better one."""
        if extension not in self._ports:
            options = list(enumerate(each.split(";") for each in self.ext))
            exact = [port for port, each in options if extension in each]
            alike = [port for port, each in options if extension.lower() in map(str.lower, each)]
            self._ports[extension] = {
                True: (exact, []),
                False: (alike, []),
                None: (exact, [] if exact else alike),
            }[self.case_sensitive_extensions]
        return self._ports[extension]

    def _is_wanted(self, extension: str) -> bool:
        return any(self._ports_of(extension))

    def _scan(self, path: str) -> Listing:
        return tar_samples.scan(path, self.compressed, self.follow_symlinks)

    def _choose_plainly(self, listing: Listing) -> Chosen | None:
        """What `_samples` and `_choose` would give, if they have nothing to decide or report."""
        if not isinstance(listing, Columns) or not (grouped := listing.grouped()):
            return None
        if grouped.extensions not in self._suits:
            self._suits[grouped.extensions] = self._suits_of(grouped.extensions)
        suits = self._suits[grouped.extensions]
        if suits is None or not (chosen := grouped.chosen(suits)):
            return None
        if self.dtypes and (chosen.sizes % [dtype.itemsize for dtype in self._elements]).any():
            return None
        self._seen.update(grouped.extensions)
        return chosen

    def _suits_of(self, extensions: Sequence[str]) -> np.ndarray | None:
        """How well each suits each output. None if a key may have a dot."""
        suits = np.full((len(extensions), len(self.ext)), UNSUITED, np.int64)
        for row, extension in zip(suits, extensions, strict=True):
            if "." in extension and not self._is_wanted(extension):
                return None
            exact, alike = self._ports_of(extension)
            row[exact], row[alike] = EXACT, ALIKE
        return suits

    def _samples(self, number: int, listing: Listing) -> list[Sample]:
        groups = tar_samples.groups_of(listing)
        if not self.include_hidden:
            groups = tar_samples.visible(groups)
        members = [member for group in groups for member in group]
        dotted = self._dotted_extensions(self._paths[number], members)
        if self._indexes[number] and not dotted and tar_samples.are_distinct(groups):
            return groups
        # DALI's indexer starts a line wherever the key changes, so a sample may be on several.
        if not self._indexes[number] or (
            self._behavior is None and all(x[0].name and tar_samples.has_one_key(x) for x in groups)
        ):
            members = tar_samples.with_extensions(members, dotted) if dotted else members
            return tar_samples.grouped(members, self.repeated_keys)
        samples = []
        for line in groups:
            if tar_samples.has_one_key(line):
                line = tar_samples.with_extensions(line, dotted)
                samples += tar_samples.grouped(line, self.repeated_keys)
            else:  # someone has put these together
                samples.append(line)
        return samples

    def _dotted_extensions(self, path: str, members: list[Member]) -> dict[str, str]:
        """The extension of each member whose key has a dot."""
        keys = tar_samples.DottedKeys(members, self._is_wanted)
        if self.dotted_keys:
            return keys.longest()
        if self.dotted_keys is not None or self._behavior in ("empty", "error"):
            return {}
        dotted = keys.likeliest()
        doubtful = list(dotted)[: len(self.ext)] if self._behavior == "skip" else []
        for sample in keys.nested_samples() if len(self.ext) > 1 else ():
            row = self._row([Member(x, tar.HEADER, 0, name) for name, x in sample.items()])
            if len(sample) > 1 and _ABSENT not in row:
                doubtful = doubtful or list(sample)
        if doubtful:
            raise ValueError(
                f"in {quoted(path)}, the members {doubtful} would be left out, as a key ends at "
                "its first dot. Set dotted_keys=True to read them, or False to leave them out"
            )
        return dotted

    def _row(self, sample: Sample) -> list[Member]:
        """Each output takes the first member that suits it."""
        row = [_ABSENT] * len(self.ext)
        for choice in (0, 1):
            for member in sample:
                for port in self._ports_of(member.extension)[choice]:
                    if row[port] is _ABSENT and member.offset:
                        row[port] = member
            if _ABSENT not in row:
                break
        return row

    def _choose(self, number: int, samples: list[Sample]) -> Chosen:
        path, behavior, members = self._paths[number], self._behavior, []
        whole, lacking = [], []
        for sample in samples:
            row = self._row(sample)
            if behavior == "empty" or _ABSENT not in row:
                members += row
                whole.append(sample)
            elif behavior != "skip":
                lacking.append(sample)
        self._seen.update(member.extension for sample in samples for member in sample)
        usual = {member.extension for sample in whole for member in sample} if lacking else ()
        for sample in lacking:
            if behavior is None and all(map(_is_paperwork, sample)):
                continue
            if behavior or any(self._is_data(member.extension, usual) for member in sample):
                raise self._incomplete(number, sample)
            self._strays.append(f"{(sample[0].name or sample[0].extension)!r} in {quoted(path)}")
        offsets = np.array([x.offset for x in members], np.int64).reshape(-1, len(self.ext))
        sizes = np.array([x.size for x in members], np.int64).reshape(offsets.shape)
        for odd in np.flatnonzero(sizes % [dtype.numpy.itemsize for dtype in self._dtypes]):
            member, dtype = members[odd], self._dtypes[int(odd) % len(self.ext)]
            problem = f"{member.size} bytes are no whole number of {dtype.name} values"
            raise ValueError(f"{quoted(path)}, member {member.name!r}: {problem}")
        names = [member.name.encode(errors="surrogateescape") for member in members]
        return Chosen(offsets, sizes, b"".join(names), np.array(list(map(len, names)), np.int64))

    def _is_data(self, extension: str, usual: Container[str]) -> bool:
        """Whether such a member is what is left of a sample, and not a file beside the samples."""
        is_wanted = self._is_wanted(extension) or self._is_wanted(extension.rpartition(".")[2])
        return is_wanted or extension in usual or medium_named(f".{extension}") is not None

    def _incomplete(self, number: int, sample: Sample) -> ValueError:
        path = self._paths[number]
        tar.require_contents(sample, path)
        lacks = self.ext[self._row(sample).index(_ABSENT)]
        has = ", ".join(repr(member.extension) for member in sample[:_EXTENSIONS_SHOWN])
        ways = ["add to 'ext', as in 'jpg;png'"]
        if any("." in member.extension for member in sample):
            ways.append("set dotted_keys=True if the dots are a part of the key")
        if self._indexes[number]:
            ways.append("leave out the index, as DALI's lists no links")
        return ValueError(
            f"in {quoted(path)}, the sample of {sample[0].name!r} at byte {sample[0].offset} has "
            f"no {lacks!r} member, only {has}; {', or '.join(ways)}, or set "
            "missing_component_behavior to 'skip' or 'empty'"
        )

    def _report_unmatched(self) -> None:
        found = ", ".join(map(repr, sorted(self._seen)[:_EXTENSIONS_SHOWN]))
        found = f"the extensions, which start after a name's first dot, are {found}"
        if not self._offsets.any():
            raise ValueError(f"no sample has the members {list(self.ext)}; {found}")
        for port in np.flatnonzero(~self._offsets.any(0)):
            self.warn(f"no member matches {self.ext[port]!r}, so that output is empty; {found}")
        if self._strays:
            count, first = len(self._strays), self._strays[0]
            self.warn(f"keys with none of {list(self.ext)} are no samples: {count}, first {first}")


def _is_paperwork(member: Member) -> bool:
    return _PAPERWORK.match(member.name) is not None and not medium_named(member.name)
