"""The commands that write file lists and indexes, and telling containers apart."""

import fnmatch
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from feedline import PipelineError
from feedline._cli.console import fail, say
from feedline._datasets import lmdb, opening, recordio, tables, tar, tar_samples, tfrecord
from feedline._datasets.file_list import read_file_list, write_file_list
from feedline._datasets.folders import Search, Spellings, list_classes, walk
from feedline._datasets.index_files import not_a, quoted
from feedline._datasets.lists import joined
from feedline._datasets.names import is_folder, shard_files
from feedline._io import access

HEAD_BYTES = opening.HEAD_BYTES
BINARY_TABLES = ("*.parquet", "*.pq", "*.arrow", "*.feather")
TEXT_TABLES = tuple(ending for ending in tables.ENDINGS if ending not in BINARY_TABLES)
Kind = Literal["tar", "tfrecord", "recordio", "lmdb"]

_SPELLINGS = Spellings(
    recursive="--recursive",
    not_recursive="--no-recursive",
    file_filters="--file-filter",
    include_hidden="--include-hidden",
    exclude_hidden="--no-include-hidden",
    skip_broken_links="--skip-broken-links",
)

_SUFFIX = ".idx"
_INDEXED = (*tar.ENDINGS, *tfrecord.ENDINGS, "*.rec")
_UNINDEXED = (*tables.ENDINGS, "data.mdb")
_FORMATTERS = {
    "tar": tar_samples.format_index,
    "tfrecord": tfrecord.format_index,
    "recordio": recordio.format_index,
}


def container_kind(head: bytes) -> Kind | None:
    """The kind of a file that starts with these HEAD_BYTES. A compressed file has none."""
    if tar.is_tar(head):
        return "tar"
    if recordio.is_recordio(head):
        return "recordio"
    if lmdb.is_lmdb(head):
        return "lmdb"
    return "tfrecord" if tfrecord.is_tfrecord(head) else None


def plain_head(path: str) -> bytes:
    """The first HEAD_BYTES, after decompression if the file needs that."""
    with opening.for_probing(path) as file:
        if opening.is_compressed(file, lambda head: bool(container_kind(head))):
            return opening.Forward(file, path).read_range(0, HEAD_BYTES)
        return file.read(HEAD_BYTES)


def is_named(path: str, endings: Sequence[str]) -> bool:
    name = access.shown(path).rpartition("/")[2].lower()
    if access.is_remote(path):
        name = name.partition("?")[0]
    return any(fnmatch.fnmatchcase(name, ending) for ending in endings)


def files_below(root: str) -> list[str]:
    return [posixpath.join(root, below, name) for below, names in walk(root) for name in names]


def list_files(
    folder: Annotated[str, typer.Argument(help="The folder of class folders, or its URL.")],
    output: Annotated[str, typer.Option(help="The file list to write.")],
    recursive: Annotated[
        bool | None,
        typer.Option(
            help="Also take the folder's own files as a last class, or take only the files "
            "directly in a class folder.",
            show_default="any depth in the class folders",
        ),
    ] = None,
    relative: Annotated[
        bool,
        typer.Option(
            "--relative",
            help="Leave the folder out of the names, as is done when the list is saved in it. "
            "The reader then needs it as file_root.",
        ),
    ] = False,
    file_filter: Annotated[
        list[str] | None,
        typer.Option(help="A pattern for files. It may be repeated.", show_default="the reader's"),
    ] = None,
    dir_filter: Annotated[
        list[str] | None,
        typer.Option(help="A pattern for class folders. It may be repeated.", show_default="all"),
    ] = None,
    case_sensitive: Annotated[
        bool, typer.Option("--case-sensitive", help="Patterns tell case apart.")
    ] = False,
    include_hidden: Annotated[
        bool | None,
        typer.Option(help="Take folders and files like .git and __MACOSX.", show_default="no"),
    ] = None,
    skip_broken_links: Annotated[
        bool, typer.Option("--skip-broken-links", help="Pass over links that lead nowhere.")
    ] = False,
) -> None:
    """Save the files and labels that readers.file finds in a folder, for its file_list."""
    try:
        _check_output(output)
        filters = file_filter or None, dir_filter or ["*"], case_sensitive
        search = Search(*filters, recursive, include_hidden, skip_broken_links)
        names, labels, warnings = list_classes(folder, search, _SPELLINGS)
        root = _absolute(folder)
        prefix = "" if relative or _absolute(os.path.dirname(output)) == root else root
        write_file_list(output, (joined(prefix, name) for name in names), labels)
    except OSError as error:
        fail(f"{access.shown(error.filename)}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ImportError) as error:
        fail(str(error))
    for warning in warnings:
        say(f"Warning: {warning}", err=True)
    say(f"Files: {len(names):,}. Classes: {len(set(labels)):,}. File list: {access.shown(output)}")


def _absolute(folder: str) -> str:
    if access.is_remote(folder):
        return folder.removesuffix("/") + "/"
    return os.path.join(os.path.realpath(folder), "")


def _check_output(path: str) -> None:
    """A slip in the option must not cost a sample, or any other file."""
    try:
        if read_file_list(path).is_plain:
            return
    except FileNotFoundError:
        return
    except ValueError:
        pass
    fail(
        f"{access.shown(path)} exists and is not a file list like those that this command writes; "
        "move it, or choose another --output"
    )


def index(
    paths: Annotated[
        list[str], typer.Argument(help="Tar, TFRecord or RecordIO files, or patterns or folders.")
    ],
    output_dir: Annotated[
        str | None, typer.Option(help="Where to write.", show_default="beside each file")
    ] = None,
) -> None:
    """Write an index of each container, in DALI's format, under its name plus .idx."""
    sources: dict[str, str] = {}
    failures: list[Exception] = []

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, PipelineError) as error:
            typer.echo(f"Error: {error}", err=True)
            failures.append(error)

    files = []
    for name in paths:
        with going_on():
            files += _files_named(name)
    # The shell's train-* also matches the indexes of an earlier run.
    earlier = {path + _SUFFIX for path in files}
    for path in (path for path in files if path not in earlier):
        with going_on():
            typer.echo(typer.format_filename(_write_index(path, output_dir, sources)))
    if failures:
        raise typer.Exit(1)


def _files_named(name: str) -> list[str]:
    """Unlike a reader, this takes all the splits that a folder has."""
    found = []
    for path in shard_files([name]):
        if not is_folder(path, probes=path == name):
            found.append(path)
            continue
        below = files_below(path)
        own = [x for x in below if is_named(x, _INDEXED)]
        if not (own := own or [x for x in below if is_named(x, _UNINDEXED)]):
            problem = "is named like a tar, TFRecord or RecordIO file; name the containers in it"
            raise ValueError(f"no file in the folder {quoted(path)} {problem}")
        found += own
    return found


def _write_index(path: str, output_dir: str | None, sources: dict[str, str]) -> str:
    """Returns what to say. `sources` has the container of each index that is written so far."""
    if is_named(path, tables.ENDINGS):
        access.size_of(path)  # a missing file is an error all the same
        return f"{access.shown(path)}: a table needs no index"
    target = (os.path.join(output_dir, os.path.basename(path)) if output_dir else path) + _SUFFIX
    if sources.setdefault(target, path) != path:
        both = f"{quoted(path)} and {quoted(sources[target])}"
        raise ValueError(f"{both} would share {quoted(target)}")
    content, count = _index_of(path)
    if output_dir and not access.is_remote(output_dir):
        os.makedirs(output_dir, exist_ok=True)
    access.write_whole(target, content)
    return f"{access.shown(target)}: {count:,} samples"


def _index_of(path: str) -> tuple[bytes, int]:
    head = plain_head(path)
    # An empty shard has no signature: it is a TFRecord of no bytes, or a tar's end marker.
    kind = {b"": "tfrecord", bytes(HEAD_BYTES): "tar"}.get(head) or container_kind(head)
    if kind == "lmdb":
        raise ValueError(f"{quoted(path)} is an LMDB database, which needs no index")
    if kind is None:
        raise not_a("tar, TFRecord or RecordIO file", path, head)
    return _FORMATTERS[kind](path)
