"""`feedline list`: save a folder's listing, so that jobs need not search a slow disk."""

import os
from typing import Annotated

import typer

from feedline._cli.console import fail, say
from feedline._formats import access
from feedline._formats.file_list import read_file_list, write_file_list
from feedline._formats.folders import Spellings, list_classes

_SPELLINGS = Spellings(recursive="--recursive", file_filters="--file-filter")


def list_files(
    folder: Annotated[str, typer.Argument(help="The folder of class folders, or its URL.")],
    output: Annotated[str, typer.Option(help="The file list to write.")],
    recursive: Annotated[bool, typer.Option("--recursive", help="Search at any depth.")] = False,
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
) -> None:
    """Save the files and labels that readers.file finds in a folder, for its file_list."""
    try:
        _check_output(output)
        filters = file_filter, dir_filter or ["*"], case_sensitive
        names, labels, warnings = list_classes(folder, *filters, recursive, _SPELLINGS)
        root = _absolute(folder)
        prefix = "" if relative or _absolute(os.path.dirname(output)) == root else root
        write_file_list(output, (prefix + name for name in names), labels)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ImportError) as error:
        fail(str(error))
    for warning in warnings:
        say(f"Warning: {warning}", err=True)
    say(f"Files: {len(names):,}. Classes: {len(set(labels)):,}. File list: {output}")


def _absolute(folder: str) -> str:
    if access.is_remote(folder):
        return folder.removesuffix("/") + "/"
    return os.path.join(os.path.realpath(folder), "")


def _check_output(path: str) -> None:
    """A slip in the option must not cost a sample, or any other file."""
    try:
        read_file_list(path)
    except FileNotFoundError:
        pass
    except ValueError:
        fail(f"{path} exists and is not a file list; move it, or choose another --output")
