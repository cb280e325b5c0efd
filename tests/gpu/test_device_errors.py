import sys
import weakref

import numpy as np
import pytest
from graph_runs import feed, noise, pipeline_of

from feedline import PipelineError, fn
from feedline._devices import choice
from feedline._devices.interface import OutOfMemory
from feedline._devices.simulator import SimulatedDevice
from feedline.tensors import TensorListCPU


class SmallDevice(SimulatedDevice):
    CAPACITY = 300_000

    def __init__(self):
        self.live = weakref.WeakValueDictionary()

    def allocate(self, byte_count):
        if byte_count + sum(map(len, self.live.values())) > self.CAPACITY:
            raise OutOfMemory("no room")
        block = super().allocate(byte_count)
        self.live[block.ptr] = block.memory
        return block


def test_running_out_of_memory_is_said_and_costs_one_batch(use_device):
    use_device(SmallDevice())
    sizes = [60_000, 400_000, 260_000, 60_000]
    pipeline = pipeline_of(fn.external_source([[np.ones(x, np.uint8)] for x in sizes]).gpu())
    pipeline.run()
    with pytest.raises(PipelineError, match=r"out of memory on GPU 0.*0\.4 MiB.*batch_size"):
        pipeline.run()
    # Each fits only once the idle buffer of the one before it is freed.
    assert [pipeline.run()[0].shape() for _ in range(2)] == [[(260_000,)], [(60_000,)]]


def test_a_gpu_without_the_extra_gives_the_install_line(in_simulator, monkeypatch):
    monkeypatch.delenv("FEEDLINE_CUDA")
    monkeypatch.setattr(choice, "_gpu_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "feedline._devices.cupy_device", raising=False)
    with pytest.raises(PipelineError, match=r'pip install "feedline\[cuda\]"'):
        pipeline_of(feed([noise(1)]).gpu()).build()


def test_without_a_gpu_the_cpu_stands_in(in_simulator, monkeypatch):
    monkeypatch.delenv("FEEDLINE_CUDA")
    monkeypatch.setattr(choice, "_gpu_count", lambda: 0)
    with pytest.warns(UserWarning, match="no GPU") as caught:
        (batch,) = pipeline_of(fn.flip(feed([noise(2, 2, 1)]).gpu()), device_id=3).run()
    assert len(caught) == 1 and isinstance(batch, TensorListCPU)


def test_a_misspelt_mode_is_refused(in_simulator, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CUDA", "simulate")
    with pytest.raises(PipelineError, match="'simulator', 'off' or unset"):
        pipeline_of(feed([noise(1)]).gpu()).build()
