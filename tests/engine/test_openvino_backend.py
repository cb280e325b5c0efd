"""The OpenVINO backend beside the CPU backend."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from graph_runs import encode, feed, noise, pipeline_of, run
from onnx_engines import assert_close, needs_openvino

from feedline import fn, pipeline_def, types
from feedline._engine import openvino
from feedline._ir.errors import PipelineError

pytestmark = needs_openvino

RAGGED = [noise(40, 60, 3), noise(25, 18, 3), noise(90, 33, 3)]


def on_openvino(*outputs, **settings):
    with closing(pipeline_of(*outputs, backend="openvino", **settings)) as pipeline:
        lines = pipeline.explain().splitlines()
    return [line.split()[2].partition("(")[0] for line in lines if "openvino" in line]


def augmented():
    images = fn.decoders.image(feed([encode(each, "JPEG") for each in RAGGED]))
    images = fn.random_resized_crop(images, size=[16, 16])
    images = fn.brightness(images, brightness=fn.random.uniform(range=[0.5, 1]))
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip())


@pytest.mark.parametrize("optimize", [True, False])
def test_random_parameters_are_the_cpu_backends(optimize):
    (expected,) = run(augmented(), batch_size=3)
    (got,) = run(augmented(), batch_size=3, backend="openvino", optimize=optimize)
    assert_close(np.stack(got.samples), np.stack(expected.samples), 1, "images")


def test_explain_shows_which_steps_are_on_openvino():
    assert on_openvino(augmented()) == ["sample+color_matrix+sample+normalize_channels"]
    turned = fn.rotate(feed(RAGGED, "HWC", typed=True), angle=5)
    assert on_openvino(fn.transpose(turned / 255)) == ["constant+arithmetic+transpose"]
    assert on_openvino(fn.flip(feed(RAGGED))) == []


def test_branches_and_gpu_placement_give_the_cpu_backends_values():
    @pipeline_def(batch_size=3, seed=3, enable_conditionals=True)
    def define():
        images = feed(RAGGED, "HWC", typed=True).gpu()
        if fn.random.coin_flip():
            images = fn.flip(fn.brightness(images, brightness=0.5))
        return fn.resize(images, size=[9, 9]) / 2

    with (
        pytest.warns(UserWarning, match="no GPU"),
        define() as cpu,
        define(backend="openvino") as ours,
    ):
        for _ in range(4):
            assert_close(ours.run()[0].as_array(), cpu.run()[0].as_array(), 0.5, "images")


@pytest.mark.parametrize(
    ("define", "bad"),
    [
        (lambda x: fn.crop(x, crop=[9, 9]), noise(8, 9, 3)),
        (lambda x: fn.resize(x, size=[9, 9]), noise(0, 9, 3)),
        (lambda x: fn.crop_mirror_normalize(x, mean=[1, 2, 3]), noise(9, 9, 1)),
        (lambda x: fn.crop_mirror_normalize(x, std=x[0, 0] * 1.0), noise(9, 9, 3) * 0),
        (lambda x: fn.hsv(x, hue=9), noise(9, 9, 4)),
        (lambda x: x * np.ones(3, np.float32), noise(9, 9, 2)),
        (lambda x: fn.reshape(x / 2, shape=[-1, 60]), noise(9, 9, 3)),
        (lambda x: x[0, 0] * np.ones(3, np.float32), noise(9, 9, 2)),
        (lambda x: fn.stack(x[0, 0] / 1, np.ones(3, np.float32)), noise(9, 9, 2)),
        (lambda x: fn.stack(x[0, 0] / 1, np.ones(3, np.float32)), noise(9, 9, 4)),
        (lambda x: fn.reshape(x / 2, shape=[120, 60]), noise(90, 90, 3)),
        (lambda x: x[30], noise(9, 9, 3)),
    ],
)
def test_bad_input_gives_the_cpu_backends_error(define, bad):
    node, messages = define(feed([RAGGED[0], bad], "HWC", typed=True)), []
    assert on_openvino(node, batch_size=2)
    for backend in ("cpu", "openvino"):
        with pytest.raises(PipelineError) as caught:
            run(node, batch_size=2, backend=backend)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_empty_samples_and_wide_types_keep_their_values():
    samples = [np.zeros((0, 2, 1), np.uint8), np.full((1, 2, 1), 255, np.uint8)]
    images = feed(samples, "HWC", typed=True)
    large = fn.cast(images, dtype=types.INT64) * 1_000_000_001
    halves, products = run(images / 2, large, batch_size=2, backend="openvino")
    assert [each.ravel().tolist() for each in halves.samples] == [[], [127.5, 127.5]]
    assert products.samples[1].ravel().tolist() == [255_000_000_255] * 2


def test_the_first_graph_of_a_process_has_every_translation():
    program = """
from feedline import fn, pipeline_def, types
def stacked():
    x = fn.external_source(name="x", dtype=types.FLOAT, layout="HW")
    return fn.stack(x, x)
print(pipeline_def(stacked, batch_size=1, backend="openvino")().explain())
"""
    assert "openvino" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_missing_extra_gives_the_pip_line(monkeypatch, tmp_path):
    openvino.core.cache_clear()
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(PipelineError, match=r'pip install "feedline\[openvino\]"'):
        run(feed(RAGGED[:1]), backend="openvino")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(PipelineError, match=r'pip install "feedline\[onnx\]"'):
        pipeline_of(feed(RAGGED, "HWC", typed=True)).export_onnx(tmp_path / "model.onnx")


def test_telemetry_is_off_before_openvino_is_imported(tmp_path):
    """The hook stops the import if it is not, so that a failure sends nothing either."""
    script = """
import os, sys
def check(event, arguments):
    if event == "import" and arguments[0].startswith("openvino"):
        assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1"
sys.addaudithook(check)
from feedline._engine import openvino
openvino.core()
import openvino_telemetry
assert not openvino_telemetry.Telemetry().consent
"""
    hidden = ("OPENVINO_TELEMETRY_OPTOUT", "CI")
    environment = {x: y for x, y in os.environ.items() if x not in hidden} | {"HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
    assert not (tmp_path / "intel").exists()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_sample_that_the_engine_refuses_is_not_given_the_result_before(threads):
    images = feed([noise(5, 6, 3), noise(9, 9, 2)], "HWC", typed=True)
    with pytest.raises(PipelineError, match="do not broadcast"):
        run(images * np.ones(3, np.float32), batch_size=2, backend="openvino", num_threads=threads)


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_a_result_past_the_size_limit_is_refused(backend, monkeypatch):
    monkeypatch.setattr("feedline._ops.context.DEFAULT_MAX_IMAGE_PIXELS", 1000)
    column, row = (feed([noise(*x, 1)], "HWC", typed=True) for x in ((900, 1), (1, 900)))
    with pytest.raises(PipelineError, match="past the limit"):
        run(column / 2 * row, backend=backend, max_image_pixels=1000)
