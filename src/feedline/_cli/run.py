"""`feedline run`: Python, with Feedline in DALI's place."""

import os
import subprocess
import sys
from typing import Annotated

import cv2
import typer

from feedline._cli.console import fail
from feedline._dali_alias.installation import install_in_children

PASS_OPTIONS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def run(
    arguments: Annotated[
        list[str],
        typer.Argument(help="As for `python`: a script or -m MODULE, then its own arguments."),
    ],
) -> None:
    """Run a Python program, and its child processes, with Feedline as `nvidia.dali`."""
    try:
        install_in_children()
    except RuntimeError as error:
        fail(str(error))
    _restore_library_path()
    command = [sys.executable, *arguments]
    if os.name == "nt":  # there `exec` would return to the shell at once
        raise typer.Exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _restore_library_path() -> None:
    """Importing OpenCV put a folder in front, which the next program's loader would search."""
    first, _, given = os.environ.get("LD_LIBRARY_PATH", "").partition(os.pathsep)
    if first.startswith(os.path.dirname(os.path.realpath(cv2.__file__))):
        del os.environ["LD_LIBRARY_PATH"]
        if given:
            os.environ["LD_LIBRARY_PATH"] = given
