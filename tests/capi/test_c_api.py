import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_pipelines import complaints
from typer.testing import CliRunner
from video_files import write_video

from feedline import Pipeline, fn
from feedline._capi import library
from feedline._cli import app

pytest.importorskip("cffi")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "serve.c"
NO_GPU = {"FEEDLINE_CUDA": "off"}
SIMULATOR = {"FEEDLINE_CUDA": "simulator"}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("capi") / "a cache, with spaces"


@pytest.fixture(scope="module")
def flags(cache):
    """From two builds that race."""
    command = [sys.executable, "-m", "feedline", "capi", "--cflags", "--libs", "--cache-dir", cache]
    builds = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (each.communicate()[0] for each in builds)
    assert [each.returncode for each in builds] == [0, 0] and first == second
    assert len(list(cache.iterdir())) == 1
    return shlex.split(first)


@pytest.fixture(scope="module")
def program(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    sources = sorted(HERE.glob("*.c"))
    run("cc", "-Wall", "-Werror", "-pthread", *sources, *flags, "-o", folder / "checks")
    for name in ("a", "bb", "ccc"):
        (folder / name).write_text(name)
    with Pipeline(1) as pipeline:
        pipeline.set_outputs(fn.flip(fn.external_source(name="rows")))
    pipeline.serialize(filename=folder / "stored.json")
    return folder / "checks"


def cases(*files):
    return [x for each in files for x in re.findall(r"CASE\((\w+)", (HERE / each).read_text())]


def passes(program, words, environment):
    result = run(program, *words, cwd=program.parent, env=environment)
    expected = [each for each in words if each not in ("gpu", "pinned")]
    assert re.findall(r"passed (\w+)", result.stdout) == expected
    assert not complaints(result.stderr)


def test_on_the_host(program):
    passes(program, cases("tensors.c", "pipelines.c"), {"PYTHONHOME": "/nowhere"})


def test_on_a_gpu_and_in_pinned_memory(program, request):
    both, is_real = cases("tensors.c", "pipelines.c"), request.config.getoption("--device") == "gpu"
    environment = os.environ | {"FEEDLINE_CUDA": ""} if is_real else SIMULATOR
    on_gpu = [] if is_real else ["gpu", *both]  # these touch the memory as if it were the host's
    passes(program, [*cases("pools.c"), *on_gpu, "pinned", *both], environment)


def test_threads_memory_and_the_life_of_the_process(program):
    passes(program, cases("process.c"), NO_GPU)


def test_a_video_input(program):
    write_video(program.parent / "clip.mp4", 4)
    passes(program, cases("video.c"), NO_GPU)


def test_every_function_has_a_case():
    declared = re.findall(
        r"DALI_API .*?(dali\w+?)2?\(", (library.INCLUDE / "dali/dali.h").read_text()
    )
    called = re.findall(r"(dali\w+)\(", "".join(each.read_text() for each in HERE.glob("*.c")))
    assert len(declared) > 70 and set(declared) <= set(called)


def test_the_example_gets_the_batches_that_python_gets(flags, tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(6):
        pixels = np.random.default_rng(number).integers(0, 256, (40, 50 + number, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "class" / f"{number}.png")
    with Pipeline(4, 2, seed=3) as pipeline:
        files, labels = fn.readers.file(file_root=tmp_path, random_shuffle=True)
        images = fn.decoders.image_random_crop(files)
        pipeline.set_outputs(fn.flip(images, horizontal=fn.random.coin_flip()), files, labels)
    pipeline.serialize(filename=tmp_path / "pipeline.json")
    expected = [
        f"{zlib.adler32(np.asarray(batch.as_reshaped_tensor([-1])).tobytes()):08x}"
        for _ in range(5)
        for batch in pipeline.run()
    ]
    run("cc", "-Wall", "-Wextra", "-Werror", EXAMPLE, *flags, "-o", tmp_path / "serve")
    printed = run(tmp_path / "serve", tmp_path / "pipeline.json", "5", env={}).stdout
    assert re.findall(r"checksum (\w+)", printed) == expected


def test_a_host_that_runs_python_shares_its_interpreter(flags, cache):
    script = """if True:
        import ctypes, sys
        for load in (ctypes.CDLL, ctypes.PyDLL):  # without the GIL, and with it
            library = load(sys.argv[1])
            print(library.daliInit(), library.daliPipelineRun(None) & 0xFF)
        print("feedline._capi.tensors" in sys.modules)
    """
    printed = run(sys.executable, "-c", script, library.built(cache) / "libfeedline.so").stdout
    assert printed.split() == ["0", "1", "0", "1", "True"]


def test_a_library_whose_python_is_gone_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_START", library._START.replace("_capi.start", "gone"))
    folder = library.built(tmp_path)
    (tmp_path / "client.c").write_text("""
        #include <stdio.h>
        #include "dali/dali.h"
        int main(void) {
          return daliInit() != DALI_ERROR_SYSTEM || puts(daliGetLastErrorMessage()) < 0;
        }
    """)
    both = [*library.compiler_flags(folder), *library.linker_flags(folder)]
    run("cc", "client.c", *both, cwd=tmp_path)
    assert re.search("can't start .*No module named.*feedline capi", run(tmp_path / "a.out").stdout)


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++14"])
@pytest.mark.parametrize("order", ["dali", "cuda dali", "dali cuda"])
def test_the_header_goes_with_cudas(compiler, order, tmp_path):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("needs a C++ compiler")
    (tmp_path / "cuda.h").write_text("""
        #define __DRIVER_TYPES_H__
        typedef struct CUstream_st *cudaStream_t;
        typedef struct CUevent_st *cudaEvent_t;
    """)
    headers = {"dali": '#include "dali/dali.h"\n', "cuda": '#include "cuda.h"\n'}
    code = "".join(headers[each] for each in order.split())
    code += "daliExecType_t type = DALI_EXEC_IS_ASYNC | DALI_EXEC_IS_PIPELINED;"
    options = "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-DFEEDLINE_NO_CUDA_HEADERS"
    run(*compiler.split(), *options, f"-I{library.INCLUDE}", f"-I{tmp_path}", "-", input=code)


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-cc", "no C compiler"), ("false", "could not build")]
)
def test_a_compiler_that_is_missing_or_fails_is_named(compiler, message, tmp_path):
    result = CliRunner().invoke(app, ["capi", "--cache-dir", tmp_path], env={"CC": compiler})
    assert result.exit_code == 1 and message in result.output
    assert os.listdir(tmp_path) == []


def test_a_python_without_a_shared_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(library.sysconfig, "get_config_var", lambda name: "static")
    result = CliRunner().invoke(app, ["capi", "--cache-dir", tmp_path])
    assert result.exit_code == 1 and "--enable-shared" in result.output
