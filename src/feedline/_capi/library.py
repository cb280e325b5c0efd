"""Compiling the library, once for each Feedline and Python environment."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from feedline import __version__
from feedline._capi import source
from feedline._ir.errors import PipelineError
from feedline._ir.extras import import_extra

_FILE = "libfeedline.so"


def compiler_flags(folder: Path) -> list[str]:
    return [f"-I{folder / 'include'}"]


def linker_flags(folder: Path) -> list[str]:
    return [f"-L{folder}", "-lfeedline", *_run_path(folder)]


def built(cache: Path | None = None) -> Path:
    """The folder with the library and its headers. It appears whole, or not at all."""
    if sys.platform != "linux":
        raise PipelineError("the C library can be built only on Linux")
    libpython = _libpython()
    folder = (cache or _user_cache()).absolute() / _key(libpython)
    if ":" in str(folder):
        raise PipelineError(f"the loader can't search {folder}, as it has a colon; see --cache-dir")
    if (folder / _FILE).exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        shutil.copytree(source.INCLUDE, draft / "include")
        _compile(draft, Path(scratch, "library.c"), libpython)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            # Another build came first, or a cleaner took the library. Ours is the same.
            (draft / _FILE).replace(folder / _FILE)
    return folder


def _compile(folder: Path, code: Path, libpython: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise PipelineError(f"there is no C compiler {compiler[0]!r}; install one, or set CC")
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise PipelineError(f"{headers} has no Python.h; install Python's development package")
    code.write_text(source.library_source(libpython), "utf-8")
    command = [
        *(*compiler, "-shared", "-fPIC", "-O1", "-pthread", code, "-o", folder / _FILE),
        *(*compiler_flags(folder), f"-I{headers}", libpython, "-ldl", *_run_path(libpython.parent)),
        f"-Wl,-soname,{_FILE},-z,nodelete",  # Python's threads outlive a `dlclose`
    ]
    result = subprocess.run(list(map(str, command)), capture_output=True)
    if result.returncode:
        printed = result.stderr.decode(errors="replace")
        raise PipelineError(f"{compiler[0]} could not build the C library:\n{printed}")


def _run_path(folder: Path) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]  # `-Wl` would split it at commas


def _libpython() -> Path:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    folders = [Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR") or "")]
    for folder in folders:
        for path in sorted(folder.glob(f"{name}*"), reverse=True):
            return path
    raise PipelineError(
        f"the C library needs a shared {name}, and {sys.executable} has none in {folders[-1]}; "
        "install Python's development package, or use a Python built with --enable-shared"
    )


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "feedline", "capi")


def _key(libpython: Path) -> str:
    """Of all that is compiled in. The Python behind the functions is read at run time."""
    cffi = import_extra("cffi", "capi").__version__
    setting = (__version__, sys.version, sys.executable, libpython, cffi, source.search_paths())
    digest = hashlib.sha256(ascii(setting).encode())
    recipes = [source.FOLDER / name for name in ("embedding.c", "library.py", "source.py")]
    for path in (*sorted(source.INCLUDE.rglob("*.h")), *recipes):
        digest.update(path.read_bytes())
    return f"{__version__}-{digest.hexdigest()[:16]}"
