"""What a plain batch costs in the runtime, and what a reader is without it."""

import subprocess
import sys
import tarfile
import threading

import numpy as np
from small_pipelines import LONG_WAIT, numbered, numbers, pipeline_of

from feedline import fn
from feedline._ops.context import Context, Tick
from feedline._ops.readers.reader import Indices
from feedline.plugin.pytorch import DALIGenericIterator

RUNTIME = ("_data", "_frontend", "plugin", "executor.py", "reader.py", "file.py")


def test_a_batch_takes_few_calls_from_its_order_to_its_tensors():
    calls = []

    def count(frame, event, argument):
        place = frame.f_code.co_filename.rpartition("feedline")[2]
        if event in ("call", "c_call") and any(each in place for each in RUNTIME):
            calls.append(place)

    threading.setprofile(count)
    try:
        loader = DALIGenericIterator(numbered(500, random_shuffle=True), ["x"], -1, "reader")
        next(loader)
        calls.clear()
        sys.setprofile(count)
        for _ in range(50):
            next(loader)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert 20 < len(calls) / 50 <= 100


FIRST_BATCH = """
import sys
from feedline import fn, pipeline_def

pipeline_def(lambda: fn.readers.file(files=[sys.executable])[1])(batch_size=1).run()
print(*{"asyncio", "cloudpickle", "multiprocessing", "ray"} & sys.modules.keys())
"""


def test_a_first_batch_imports_nothing_for_other_processes():
    command = [sys.executable, "-c", FIRST_BATCH]
    assert subprocess.check_output(command, text=True, timeout=LONG_WAIT).split() == []


def test_a_reader_reads_any_indices_and_keeps_no_position():
    pipeline = numbered(9, random_shuffle=True)
    assert "readers.file(indices)" in pipeline.explain()
    executor = pipeline._executor()
    reader = executor.readers["reader"].bind(Context(Tick(), executor.resources, {}), {})
    for _ in range(2):
        assert numbers(reader.read(Indices(np.array([7, 2, 7])))[1].samples) == [7, 2, 7]
    assert reader.sample_count == 9


def test_a_containers_block_ends_with_its_file(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for number in range(3):
            archive.add(__file__, f"{number}.txt")
    paths = [tmp_path / "a.tar"] * 2
    pipeline = pipeline_of(lambda: fn.readers.webdataset(paths=paths, ext="txt", name="reader"))
    reader = pipeline._executor().readers["reader"]
    assert reader.blocks.starts.tolist() == [0, 3, 6]
