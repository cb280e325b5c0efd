"""The library's C source, made from the header by cffi."""

import io
import os
import re
import sys
from pathlib import Path

from feedline._ir.extras import import_extra

FOLDER = Path(__file__).parent
INCLUDE = FOLDER / "include"

_MODULE = "_feedline_capi"
_HEADERS = ("dali/core/dali_data_type.h", "dali/dali.h")
_FUNCTION = re.compile(r"DALI_API ([^(]*?)(\w+)\(([^)]*)\);")
_ASSUMED = """
    typedef uint8_t daliBool;
    typedef struct CUstream_st *cudaStream_t;
    typedef struct CUevent_st *cudaEvent_t;
"""
_FROM_C = """
    daliResult_t record_error(daliResult_t error, const char *message);
    void record_start_failure(const char *cause);
"""
_ENTRY = """
static daliResult_t python_{name}({parameters});
daliResult_t {name}({parameters}) {{
  daliResult_t entered = enter();
  return entered == DALI_SUCCESS ? python_{name}({names}) : entered;
}}
"""
_START = """
from {module} import ffi, lib
try:
    import sys
    sys.path[:0] = [each for each in {first!a} if each not in sys.path]
    sys.path += [each for each in {last!a} if each not in sys.path]
    from feedline._capi.start import start
    start(ffi, lib)
except BaseException as error:
    lib.record_start_failure(repr(error).encode(errors="replace"))
"""


def search_paths() -> tuple[list[str], list[str]]:
    """What goes before and after the environment's own paths, so that this Feedline is found."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [os.path.abspath(each) for each in given if each], [str(FOLDER.parents[1])]


def library_source(libpython: Path) -> str:
    declarations = "".join(
        re.findall(r"(?s)BEGIN DECLARATIONS \*/(.*)/\* END", (INCLUDE / name).read_text("utf-8"))[0]
        for name in _HEADERS
    )
    functions = {
        name: " ".join(parameters.split())
        for _, name, parameters in _FUNCTION.findall(declarations)
        if "Error" not in name  # those are in embedding.c
    }
    ffi = import_extra("cffi", "capi").FFI()
    ffi.cdef(_ASSUMED + _FUNCTION.sub("", declarations) + _FROM_C)
    ffi.cdef(
        "".join(f'extern "Python" daliResult_t python_{x}({y});' for x, y in functions.items())
    )
    first, last = search_paths()
    ffi.embedding_init_code(_START.format(module=_MODULE, first=first, last=last))
    parts = [
        f"#define FEEDLINE_PYTHON {_literal(sys.executable)}",
        f"#define FEEDLINE_LIBPYTHON {_literal(libpython)}",
        (FOLDER / "embedding.c").read_text("utf-8"),
        *(_entry(name, parameters) for name, parameters in functions.items()),
    ]
    ffi.set_source(_MODULE, "\n".join(parts), compiler_verbose=False)
    ffi.emit_c_code(text := io.StringIO())
    return text.getvalue()


def _entry(name: str, parameters: str) -> str:
    names = [] if parameters == "void" else re.findall(r"(\w+)(?:,|$)", parameters)
    return _ENTRY.format(name=name, parameters=parameters, names=", ".join(names))


def _literal(path: str | Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
