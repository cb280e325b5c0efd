"""Separated queues, and the lifetime of what the GPU reads, on devices that are slow on purpose."""

import gc
import itertools
import threading
import time

import numpy as np
import pytest
from graph_runs import pipeline_of

from feedline import PipelineError, fn, types
from feedline._devices.simulator import SimulatedDevice, SimulatedStream
from feedline.plugin.pytorch import DALIGenericIterator

PAUSE = 0.01
POINTS = ["copy", "launch", "record", "allocate"]


class SlowStream(SimulatedStream):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def pause_at(self, point):
        if point in self.device.points:
            self.enqueue(lambda: time.sleep(PAUSE))

    def copy(self, *arguments):
        self.pause_at("copy")
        super().copy(*arguments)

    def launch(self, *arguments):
        self.pause_at("launch")
        super().launch(*arguments)

    def record(self):
        self.pause_at("record")
        return super().record()


class SlowDevice(SimulatedDevice):
    stream_kind = SlowStream

    def __init__(self, *points):
        self.points, self.streams, self.blocks = points, [], []

    def allocate(self, byte_count):
        time.sleep(PAUSE * ("allocate" in self.points))
        self.blocks.append(block := super().allocate(byte_count))  # early reuse must not crash
        return block

    allocate_pinned = allocate

    def stream(self):
        self.streams.append(self.stream_kind(self))
        return self.streams[-1]

    def synchronize(self):
        for stream in self.streams[:]:
            SimulatedStream.record(stream).wait()


class HastyStream(SlowStream):
    def record(self):
        """Says that the work is done when it is only queued, so buffers are released early."""
        return self.device.record_on(1)


class HastyDevice(SlowDevice):
    stream_kind = HastyStream


def changing_graph():
    """The pixels, and the arguments of each sample, follow from the iteration's number."""
    pixels = fn.external_source(lambda n: np.full((2, 1, 2, 1), n, np.uint8), layout="HWC")
    means = fn.external_source(lambda n: np.float32([100 * n, 100 * n + 50]))
    return fn.crop_mirror_normalize(fn.copy(pixels).gpu(), mean=means)


def wrong_iterations(device, depth):
    with pipeline_of(changing_graph(), batch_size=2, prefetch_queue_depth=depth) as pipeline:
        batches = [pipeline.run()[0] for _ in range(9)]
    device.synchronize()
    values = [np.from_dlpack(batch).ravel().tolist() for batch in batches]
    return [n for n, got in enumerate(values) if got != [-99 * n] * 2 + [-99 * n - 50] * 2]


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("cpu_size, gpu_size", [(1, 1), (1, 4), (4, 1), (3, 2)])
def test_an_iterations_buffers_last_until_the_gpu_has_read_them(
    use_device, point, cpu_size, gpu_size
):
    use_device(device := SlowDevice(point))
    assert not wrong_iterations(device, {"cpu_size": cpu_size, "gpu_size": gpu_size})


def test_that_check_fails_when_buffers_are_released_early(use_device):
    class Frozen(HastyDevice):
        """Does no work until it is synchronized, so the outcome is no matter of timing."""

        def stream(self):
            stream = super().stream()
            stream.enqueue(thawed.wait)
            return stream

        def synchronize(self):
            thawed.set()
            super().synchronize()

    thawed = threading.Event()
    use_device(device := Frozen())
    # A kernel whose tables were overwritten may also read out of bounds.
    with pytest.raises((AssertionError, IndexError)):
        assert not wrong_iterations(device, {"cpu_size": 1, "gpu_size": 2})


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("cpu_size, gpu_size", [(1, 3), (3, 1)])
def test_each_stage_runs_ahead_by_its_own_depth(use_device, cpu_size, gpu_size):
    pulled, uploads = [], []

    class Counting(SlowStream):
        def copy(self, *arguments):
            uploads.append(arguments)
            super().copy(*arguments)

    device = SlowDevice()
    device.stream_kind = Counting
    use_device(device)
    data = fn.external_source(lambda n: pulled.append(n) or [np.int32(n)] * 5)
    depth = {"cpu_size": cpu_size, "gpu_size": gpu_size}
    with pipeline_of(data.gpu(), batch_size=5, prefetch_queue_depth=depth) as pipeline:
        pipeline.schedule_run()
        for taken in range(3):
            eventually(lambda taken=taken: len(uploads) >= taken + gpu_size)
            time.sleep(5 * PAUSE)
            assert len(uploads) == taken + gpu_size  # one transfer a batch
            assert len(pulled) == taken + cpu_size + gpu_size
            pipeline.run()
            pipeline.schedule_run()


def test_an_error_in_the_gpu_stage_costs_one_batch():
    data = fn.external_source(lambda n: [np.full(4 + (n == 1), n, np.uint8)]).gpu()
    depth = {"cpu_size": 2, "gpu_size": 1}
    pipeline = pipeline_of(fn.reshape(fn.copy(data), shape=[2, 2]), prefetch_queue_depth=depth)
    pipeline.run()
    with pytest.raises(PipelineError, match="reshape"):
        pipeline.run()
    assert pipeline.run()[0].as_cpu().at(0).tolist() == [[2, 2], [2, 2]]


def test_a_python_function_between_gpu_steps_sees_iterations_in_order():
    seen = []
    data = fn.copy(fn.external_source(lambda n: [np.int32(n)]).gpu())
    noted = fn.python_function(data, function=lambda x: seen.append(int(x)) or x)
    with pipeline_of(fn.copy(noted), prefetch_queue_depth={"cpu_size": 2, "gpu_size": 2}) as pipe:
        assert [int(pipe.run()[0].as_cpu().at(0)) for _ in range(6)] == list(range(6))
    assert seen == sorted(seen)


def test_a_new_epoch_cancels_iterations_that_wait_for_the_gpu():
    data = fn.external_source([[np.int32(n)] for n in range(5)], cycle="raise", dtype=types.INT32)
    pipeline = pipeline_of(data.gpu(), prefetch_queue_depth={"cpu_size": 3, "gpu_size": 1})
    loader = DALIGenericIterator(pipeline, ["x"])
    assert [int(batch["x"]) for (batch,) in itertools.islice(loader, 2)] == [0, 1]
    assert [int(batch["x"]) for (batch,) in loader] == [0, 1, 2, 3, 4]


def test_a_dropped_pipeline_ends_its_threads_with_work_in_flight(use_device):
    use_device(SlowDevice("copy"))
    gc.collect()
    before = set(threading.enumerate())
    depth = {"cpu_size": 3, "gpu_size": 2}
    pipeline = pipeline_of(changing_graph(), batch_size=2, prefetch_queue_depth=depth)
    pipeline.run()
    del pipeline
    eventually(lambda: not any("feedline" in x.name for x in set(threading.enumerate()) - before))
