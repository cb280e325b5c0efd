"""`feedline capi`: build the C library, and say how to use it."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from feedline._capi import library
from feedline._cli.console import fail, say
from feedline._ir.errors import PipelineError


def capi(
    cflags: Annotated[bool, typer.Option("--cflags", help="Print the compiler's flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Print the linker's flags.")] = False,
    cache_dir: Annotated[
        Path | None,
        typer.Option(
            help="Where to keep the library. Programs load it from there.",
            show_default="~/.cache/feedline/capi",
        ),
    ] = None,
) -> None:
    """Build the library for DALI's C API if need be, and print its flags or its folder."""
    try:
        folder = library.built(cache_dir)
    except OSError as error:
        fail(f"can't build the C library: {error}; see --cache-dir")
    except PipelineError as error:
        fail(str(error))
    flags = library.compiler_flags(folder) * cflags + library.linker_flags(folder) * libs
    # Quotes would break a plain `$(...)`, so they are kept for paths that it would break anyway.
    if flags and any(each.isspace() for each in str(folder)):
        advice = "use `eval`, or a --cache-dir without spaces"
        say(f"Warning: the flags are quoted, as {folder} has a space; {advice}.", err=True)
        flags = list(map(shlex.quote, flags))
    typer.echo(os.fsencode(" ".join(flags) or folder))
