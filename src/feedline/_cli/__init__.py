"""The `feedline` command, with the subcommands that concern the installation and not data."""

import importlib.metadata
import io
import os
import platform
import shlex
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import cv2
import typer
from llvmlite import binding

from feedline import __version__
from feedline._capi import library
from feedline._cli import check, demo, listing, preview, profile
from feedline._cli.console import fail, say
from feedline._dali_alias import install_in_children
from feedline._dali_alias.startup._feedline_finders import DATA_LOADER
from feedline._devices import driver
from feedline._devices.interface import Device, NoGpu
from feedline._frontend.gpu import verdicts
from feedline._frontend.settings import Settings
from feedline._ir.errors import PipelineError

PASS_OPTIONS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_OTHER_PACKAGES = """
    av cffi fsspec jax jaxlib lightning lmdb obstore onnx openvino pillow-heif ray scipy soundfile
    soxr tifffile torch
"""
_WIDTH = 100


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


def run(
    arguments: Annotated[
        list[str],
        typer.Argument(help="As for `python`: a script or -m MODULE, then its own arguments."),
    ],
    dataloader: Annotated[
        bool, typer.Option("--dataloader", help="Also be `torch.utils.data.DataLoader`.")
    ] = False,
) -> None:
    """Run a Python program, and its child processes, with Feedline as `nvidia.dali`."""
    if dataloader:
        os.environ[DATA_LOADER] = "1"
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


def doctor() -> None:
    """Print the versions, the CPU's features and the GPUs, and check each kind of GPU kernel."""
    _show_versions()
    _show_cpu()
    _show_gpus()
    try:
        devices = [driver.open_device(index) for index in range(driver.device_count())]
    except NoGpu as error:
        say(f"\nNo kernels were checked. Feedline has no GPU to use ({error}).")
        return
    except PipelineError as error:
        fail(str(error))
    if not _show_checks(devices):
        raise typer.Exit(1)


def _show_versions() -> None:
    found = dict(verdicts.versions())
    for name in _OTHER_PACKAGES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    say(f"Versions\n  {'system':<26}{platform.platform()}")
    for name, version in found.items():
        say(f"  {name:<26}{version}")


def _show_cpu() -> None:
    threads = Settings.of({}).thread_count
    say(f"\nCPU\n  {platform.machine()}, {binding.get_host_cpu_name()}, {os.cpu_count()} cores")
    say(f"  A pipeline's default is {threads} threads.")
    with suppress(RuntimeError):  # LLVM can't read them on every system
        features = " ".join(sorted(x for x, has in binding.get_host_cpu_features().items() if has))
        say(textwrap.indent(textwrap.fill(f"Features: {features}", _WIDTH), "  "))


def _show_gpus() -> None:
    say("\nGPUs")
    for name in ("FEEDLINE_CUDA", "CUDA_VISIBLE_DEVICES"):
        if name in os.environ:
            say(f"  {name}={os.environ[name]}")
    if not driver.is_installed():
        say("  There is no NVIDIA driver.")
        return
    try:
        say(f"  Driver: {driver.version()}")
        say(f"  Visible: {driver.gpu_count()}")
        for index in range(driver.gpu_count()):
            say(f"  GPU {index}: {driver.describe(index)}")
    except NoGpu as error:
        say(f"  Error: {error}")


def _show_checks(devices: list[Device]) -> bool:
    """Whether every kernel passes on every GPU. Earlier failures are tried again."""
    from feedline._frontend.gpu.trial import CASES

    with ThreadPoolExecutor(len(devices)) as threads:
        results = list(threads.map(lambda x: verdicts.failures(x, CASES, retries=True), devices))
    for device, failed in zip(devices, results, strict=True):
        say(f"\nKernels on GPU {device.index} ({device.identity})")
        others = "not tried" if verdicts.BASICS in failed else "ok"
        for kind in CASES:
            outcome = f"FAILED, so it runs on the CPU: {failed[kind]}" if kind in failed else others
            say(f"  {kind:<26}{outcome}")
    return not any(results)


app.command()(demo.demo)
app.command(context_settings=PASS_OPTIONS_ON, no_args_is_help=True)(run)
app.command()(check.check)
app.command()(listing.index)
app.command("list")(listing.list_files)
app.command()(preview.preview)
app.command()(profile.profile)
app.command()(capi)
app.command()(doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"feedline {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Feedline reads, decodes and augments training data, with NVIDIA DALI's interface."""
    # On Windows, output to a pipe or a file has an encoding that lacks most scripts.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
