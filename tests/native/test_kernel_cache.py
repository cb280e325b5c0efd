"""Kernels come with the package or are compiled once, and never run on a CPU that lacks them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from small_pipelines import write_photos

from feedline._data.shuffles import permute
from feedline._native import jit, loading
from feedline._ops.color.matrix import fill_coefficients

MODULE = """
from feedline._native.jit import inlined, kernel

FACTOR = 2
UNRELATED = 1

@inlined
def scaled(number):
    return FACTOR * number

@kernel()
def answer(number: int, half: float) -> tuple[int, float, bool]:
    return scaled(number), half / 2, number > 0
"""
TRAINING = """
import sys
from feedline import fn, pipeline_def

@pipeline_def(batch_size=4)
def training():
    files, _ = fn.readers.file(file_root=sys.argv[1], random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(files), size=[8, 8])
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip())

training().run()
ours = "_codecs.audio _codecs.video _codecs.images.jpeg"
ours += " _frontend.gpu.verdicts _frontend.branching.fork"
unwanted = ["numba", "cv2", "asyncio", "av", "PIL", *("feedline." + x for x in ours.split())]
print([name for name in unwanted if name in sys.modules])
"""


@pytest.fixture
def python(tmp_path):
    def run(code, *arguments, module=MODULE, **variables):
        (tmp_path / "own.py").write_text(module)
        variables |= {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", code, *arguments]
        environment = os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_a_kernel_is_compiled_once_and_again_if_its_file_is_damaged(python, tmp_path):
    code = "import own; print(own.answer(21, 3))"
    first, second = python(code), python(code)
    assert first.stdout == second.stdout == "(42, 1.5, True)\n"
    assert "compiling" in first.stderr and not second.stderr
    (stored,) = tmp_path.rglob("answer-*.o")
    stored.write_bytes(stored.read_bytes()[:200])
    assert python(code).stdout == first.stdout


def test_a_module_in_the_working_folder_does_not_break_compiling(python, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "numba.py").write_text("raise SystemExit('the wrong one')")
    code = "import os, sys, own; sys.path[0] = os.getcwd(); os.chdir('elsewhere')"
    assert python(f"{code}; print(own.answer(1, 0))").stdout == "(2, 0.0, True)\n"


def test_the_key_follows_only_what_the_kernel_reaches(python):
    def key(old="", new="", **variables):
        return python(
            "import own; print(own.answer.key)", module=MODULE.replace(old, new), **variables
        ).stdout

    assert key() == key("UNRELATED = 1", "\n\nUNRELATED = 5") != ""
    changed = (
        key("FACTOR = 2", "FACTOR = 3"),
        key("FACTOR * n", "FACTOR + n"),
        key(NUMBA_BOUNDSCHECK="1"),
    )
    assert len({key(), *changed}) == 4


def test_the_key_is_the_same_with_the_linear_algebra_of_an_older_cpu(python):
    code = "from feedline._ops.color import matrix; print(matrix.fill_coefficients.key)"
    assert python(code, OPENBLAS_CORETYPE="Nehalem").stdout.strip() == fill_coefficients.key


def test_any_counts_alike_in_every_python():
    assert list(jit._facts(Any, set())) == ["['Any', (), ()]"]


def test_a_thread_that_loses_the_race_to_load_frees_nothing_that_the_winner_runs():
    assert loading.load(permute) is permute.load()


def test_training_compiles_nothing_and_imports_no_heavy_library(python, tmp_path):
    (tmp_path / "photos").mkdir()
    done = python(TRAINING, write_photos(tmp_path / "photos"))
    assert (done.stdout, done.stderr) == ("[]\n", ""), "after changing a kernel, install again"
    assert not Path(tmp_path, "cache").exists()


@pytest.mark.parametrize(
    ("lacking", "expected"),
    [("avx512vbmi2", "avx512"), ("avx512bw", "avx2"), ("fma", "baseline")],
)
def test_the_target_needs_every_feature(monkeypatch, lacking, expected):
    if len(loading.all_targets()) == 1:
        pytest.skip("needs x86-64")
    features = dict.fromkeys(loading.all_targets()[0].features.split(), True) | {lacking: False}
    monkeypatch.setattr(loading.binding, "get_host_cpu_features", lambda: features)
    monkeypatch.delenv("FEEDLINE_CPU", raising=False)
    assert loading.host_target.__wrapped__().name == expected
    monkeypatch.setenv("FEEDLINE_CPU", "avx512vbmi")
    with pytest.raises(ValueError, match=f"can run only {expected}"):
        loading.host_target.__wrapped__()


@pytest.mark.parametrize(
    "positions", [[0], np.zeros(4, np.int32), np.zeros((2, 2), np.int64), np.arange(4)[::2]]
)
def test_an_array_of_another_type_is_refused(positions):
    with pytest.raises(TypeError, match="permute"):
        permute(positions, 4, 0)
