"""Advice is tested on given figures, as real ones depend on the machine."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pipeline_files import command, isolate

from feedline import fn, pipeline_def
from feedline._cli.profile import advice, report
from feedline._cli.profile_measuring import Files, Profile, StepTime, measure
from feedline._frontend.settings import Settings
from feedline._ir.errors import Origin


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_dataset(tmp_path, monkeypatch):
    isolate(tmp_path, monkeypatch)
    Path("set/a").mkdir(parents=True)
    for number in range(16):
        pixels = np.random.default_rng(number).integers(0, 256, (40, 40, 3), np.uint8)
        Image.fromarray(pixels).save(f"set/a/{number:02}.jpg", keep_rgb=number % 4 == 1)


def step(role, milliseconds, **more):
    return StepTime("step", Origin("step", "/code/loader.py", 7), milliseconds / 1e3, role, **more)


def figures(*steps, settings=(), **changes):
    """Batches of 32 in 10 ms each, with 4 threads at work on 4 cores."""
    settings = Settings(**{"batch_size": 32, "num_threads": 4, **dict(settings)})
    steps = list(steps) or [step("shared", 39)]
    return replace(Profile(settings, 4, 100, 3200, 1.0, 3.9, steps), **changes)


CASES = {
    "Raise it to 4": figures(step("shared", 9), settings={"num_threads": 1}, busy_cores=1),
    "Lower it to 4": figures(settings={"num_threads": 16}),
    "needs about 7.8": figures(step_time=0.005, wait=0.005),
    "work for 3.9 cores, and got 1.0": figures(busy_cores=1),
    "prefetch_queue_depth to 2": figures(settings={"prefetch_queue_depth": 1}),
    "prefetch_queue_depth from 2": figures(step_time=0.012, wait=0.003),
    "loader.py:7 takes 9.0 ms a batch on the trainer's": figures(step("source", 9), busy_cores=1),
    "Raise py_num_workers": figures(step("parallel source", 9), busy_cores=0.1),
    "under the GIL": figures(step("function", 9), busy_cores=1),
    "If the disk is slow": figures(step("reader", 30), step("shared", 5), busy_cores=0.6),
    "reads from URLs": figures(step("remote reader", 1), step("shared", 3), busy_cores=0.5),
    "Raise batch_size": figures(step("batch", 0.6), seconds=0.1, busy_cores=1),
    "8 of 32 images, such as 'a.png',": figures(files=Files(32, 8, "a.png")),
    "Set index_dir": figures(surveys=3200),
    "Raise index_memory_limit": figures(surveys=3200, index_bytes=4 << 30),
    "no GPU kernel": figures(step("shared", 39, lacks_gpu_kernel=True)),
}


@pytest.mark.parametrize("change", CASES)
def test_each_fact_gives_its_advice_and_no_other(change):
    (item,) = advice(CASES[change])
    assert change in item


def test_no_advice_without_a_cause_or_a_need():
    assert advice(figures()) == []
    fast_enough = replace(CASES["Raise it to 4"], step_time=0.1, wait=0.001)
    assert advice(fast_enough) == []
    assert "It keeps up" in "".join(report(fast_enough))


def test_the_report():
    steps = step("shared", 10), step("shared", 20), step("reader", 2)._replace(name="reading")
    lines = list(report(figures(*steps, step_time=0.005, wait=0.005)))
    assert lines[0] == "3,200 samples a second: 100 batches of 32, 10.0 ms each."
    assert [line.split() for line in lines[4:6]] == [
        ["30.00", "94%", "loader.py:7", "step"],
        ["2.00", "6%", "loader.py:7", "reading"],
    ]
    assert lines[7].startswith("It does not keep up")
    assert "waited 5.0 ms for each batch, 50%" in lines[7]


def test_what_is_counted_in_a_real_run():
    @pipeline_def(batch_size=4, num_threads=1, index_memory_limit=0)
    def make():
        images = fn.decoders.image(fn.readers.file(file_root="set")[0])
        source = fn.external_source(lambda: np.zeros(4))
        return fn.resize(images, size=[8, 8]), fn.python_function(source, function=abs)

    with make() as pipeline:
        measured = measure(pipeline, 0, None, rate=4000)
    assert (measured.batches, measured.samples, measured.dataset_size) == (3, 12, 16)
    assert measured.step_time == 0.001
    assert (measured.files.checked, measured.files.example) == (
        4 * measured.files.declined,
        "a/01.jpg",
    )
    roles = {each.name: each.role for each in measured.steps if each.seconds > 0}
    assert (
        roles.items()
        >= {
            "readers.file": "reader",
            "decoders.image+resampling": "shared",
            "external_source": "source",
            "python_function": "function",
        }.items()
    )


def test_the_command_runs_across_epochs():
    code = "def make(): return fn.external_source([np.zeros(3)] * 2, cycle='raise')"
    result = command("profile", code, "--seconds", "0", "--step-time", "1", "--arg", "batch_size=3")
    assert result.exit_code == 0
    for text in ("3 batches of 3", "loader.py:3  external_source", "steps of 1.0 ms"):
        assert text in result.output


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("iter([np.zeros(3)])", [], "does not start again"),
        ("lambda: 1 / 0", [], "ZeroDivisionError"),
        ("lambda: np.zeros(3)", ["--rate", "1", "--step-time", "1"], "not both"),
        ("lambda: np.zeros(3)", ["--step-time", "nan"], "--step-time must be"),
        ("lambda: np.zeros(3)", ["--rate", "0"], "--rate must be"),
    ],
)
def test_failures_are_named(source, options, message):
    result = command("profile", f"def make(): return fn.external_source({source})", *options)
    assert (result.exit_code, message in result.output) == (1, True), result.output
