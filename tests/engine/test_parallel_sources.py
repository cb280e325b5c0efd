import gc
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
from small_pipelines import LONG_WAIT, epoch, numbers, pipeline_of, run

from feedline import ArgumentError, Pipeline, PipelineError, fn
from feedline._data.parallel import Pickler
from feedline.pickling import pickle_by_value
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from feedline.tensors import TensorCPU, TensorListCPU

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def from_source(source, parallel=True, settings=None, **arguments):
    def define():
        return fn.external_source(source, name="x", parallel=parallel, **arguments)

    return pipeline_of(define, 3, 1, **{"py_num_workers": 2, **(settings or {})})


def by_sample(info):
    if info.idx_in_epoch >= 10:
        raise StopIteration
    return np.array([info.idx_in_epoch, info.idx_in_batch, info.iteration, info.epoch_idx])


def by_step(step):
    return next(iter(list(generate())[step:]))


def generate():
    array = np.zeros(3, int)
    for start in range(0, 12, 3):
        array[:] = range(start, start + 3)
        yield array


class Reshuffled:
    """Has another order each time that it is iterated."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(np.random.default_rng(self.passes).permutation(12).reshape(4, 3))


class Rewinding:
    """Is its own iterator, and goes back to its start when it ends."""

    def __init__(self):
        self.step = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.step = (self.step + 1) % 5
        if not self.step:
            raise StopIteration
        return np.full(3, self.step)


SOURCES = {
    "samples": lambda: {"source": by_sample, "batch": False},
    "steps": lambda: {"source": by_step},
    "batch info": lambda: {
        "source": lambda info: by_step(info.iteration) + info.epoch_idx,
        "batch_info": True,
    },
    "generator function": lambda: {"source": generate, "cycle": "raise"},
    "generator": lambda: {"source": generate()},
    "quiet": lambda: {"source": generate, "cycle": "quiet"},
    "reshuffled": lambda: {"source": Reshuffled(), "cycle": "raise"},
    "rewinding": lambda: {"source": Rewinding()},
    "iterable of samples": lambda: {"source": range(10), "cycle": "raise", "batch": False},
    "endless": lambda: {"source": itertools.count(), "batch": False},
}


@pytest.mark.parametrize(
    ("policy", "size"), [("PARTIAL", -1), ("FILL", -1), ("DROP", -1), ("PARTIAL", 8), ("DROP", 8)]
)
@pytest.mark.parametrize("kind", SOURCES)
def test_results_are_those_of_the_plain_source(kind, policy, size):
    def history(parallel):
        with from_source(parallel=parallel, prefetch_queue_depth=2, **SOURCES[kind]()) as pipeline:
            loader = DALIGenericIterator(
                pipeline, ["x"], size, last_batch_policy=LastBatchPolicy[policy]
            )
            seen = [epoch(itertools.islice(loader, limit)) for limit in (9, 1, 9, 2)]
            loader.set_epoch(7)
            return [*seen, epoch(itertools.islice(loader, 9))]

    expected = history(False)
    assert expected[0]
    assert history(True) == expected


def test_an_iterator_that_rewinds_itself_is_not_read_past_its_end():
    with from_source(Rewinding(), cycle="raise", prefetch_queue_depth=3) as pipeline:
        loader = DALIGenericIterator(pipeline, ["x"])
        assert [epoch(loader), epoch(loader)] == [[[step] * 3 for step in (1, 2, 3, 4)]] * 2


def test_a_source_goes_back_to_a_position():
    with from_source(by_sample, batch=False) as pipeline:
        source = pipeline._cursor().sources["x"]
        items = [numbers(source.item(serial, 3, None)[0]) for serial in range(3)]
        source.go_to(source.position(1))
        assert [numbers(source.item(serial, 3, None)[0]) for serial in (5, 6)] == items[1:]


BATCHES = {
    "torch": lambda: torch.arange(6.0, requires_grad=True).reshape(3, 2).T,
    "ragged": lambda: [np.arange(size, dtype=np.uint8) for size in (0, 70_001, 3)],
    "read-only": lambda: [np.frombuffer(b"abc", np.uint8)],
    "empty": lambda: np.zeros((2, 0, 4)),
    "big-endian": lambda: np.arange(3, dtype=">i4"),
    "numbers": lambda: [True, False],
    "lists": lambda: [[1.5], [2.5, 3]],
    "tensors": lambda: [TensorCPU(np.eye(2), "HW")],
    "tensor list": lambda: TensorListCPU([np.eye(2), np.eye(3)], "HW"),
}


@pytest.mark.parametrize("kind", BATCHES)
def test_every_kind_of_batch_arrives(kind):
    def described(parallel):
        with from_source(lambda _: BATCHES[kind](), parallel) as pipeline:
            (batch,) = pipeline.run()
        arrays = [batch.at(index) for index in range(len(batch))]
        return batch.layout(), [(x.dtype, x.shape, x.tolist(), x.flags.writeable) for x in arrays]

    assert described(True) == described(False)


def test_batches_that_are_held_stay_unchanged():
    with from_source(lambda step: np.full((3, 20_000), step)) as pipeline:
        held = [pipeline.run()[0] for _ in range(9)]
    assert [set(numbers(batch)) for batch in held] == [{step} for step in range(9)]


class Demanding(Exception):
    def __init__(self, row, reason):
        super().__init__(f"{row} {reason}")


@pytest.mark.parametrize(
    ("error", "kind"), [(KeyError("4 lost"), KeyError), (Demanding(4, "lost"), PipelineError)]
)
def test_an_error_costs_one_batch_and_tells_where_it_was_raised(error, kind):
    def fail_at_four(info):
        if info.idx_in_epoch == 4:
            raise error
        return info.idx_in_epoch

    with from_source(fail_at_four, batch=False) as pipeline:
        assert run(pipeline) == [0, 1, 2]
        with pytest.raises(kind, match="4 lost") as caught:
            pipeline.run()
        assert run(pipeline) == [6, 7, 8]
    text = "".join(traceback.format_exception(caught.value))
    assert "in fail_at_four" in text
    assert "worker process" in text


@pytest.mark.parametrize(
    ("data", "reason"), [(np.array([object()]), "numbers"), (threading.Lock(), "lock")]
)
def test_bad_data_cites_the_node(data, reason):
    with from_source([data]) as pipeline, pytest.raises(PipelineError, match=reason) as caught:
        pipeline.run()
    assert __file__ in str(caught.value)


def test_a_lack_of_shared_memory_is_an_error_of_one_batch():
    import resource

    def large_once(step):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        return np.full((1, 1 << 17 if step == 0 else 1), step)

    with from_source(large_once) as pipeline:
        with pytest.raises(PipelineError, match="shared memory"):
            pipeline.run()
        assert run(pipeline) == [1]


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9"),
        (lambda: sys.exit(3), "exited with code 3"),
    ],
)
def test_a_worker_that_dies_is_reported(end, reason):
    with from_source(lambda _: end()) as pipeline:
        for _ in range(3):
            with pytest.raises(PipelineError, match=reason):
                pipeline.run()


@pytest.mark.parametrize("source", [lambda info: info.idx_in_epoch, range(1000)])
def test_ctrl_c_on_any_line_of_a_pull_loses_and_repeats_nothing(source):
    def interrupt(frame, event, argument):
        if not frame.f_code.co_filename.endswith(("parallel.py", "worker_process.py")):
            return None
        if frame.f_code.co_name != "<genexpr>" and next(lines) == number:
            raise KeyboardInterrupt
        return interrupt

    taken, interruptions, previous = [], 0, sys.gettrace()
    with from_source(source, batch=False, settings={"prefetch_queue_depth": 1}) as pipeline:
        pipeline.build()
        for number in range(250):  # noqa: B007
            lines = itertools.count()
            sys.settrace(interrupt)
            try:
                taken += run(pipeline)
            except KeyboardInterrupt:
                interruptions += 1
                sys.settrace(previous)
                taken += run(pipeline)
            finally:
                sys.settrace(previous)
    assert 20 < interruptions < 240
    assert taken == [*range(750)]


def segments():
    links = []
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    mark = "memfd:feedline" if sys.platform == "linux" else "(deleted)"
    return sum(mark in link for link in links)


def own_id(_):
    return np.array([os.getpid()])


@pytest.mark.parametrize("runs", [False, True])
@pytest.mark.parametrize("closes", [False, True])
def test_closing_or_dropping_leaves_nothing(closes, runs):
    gc.collect()
    before = set(psutil.Process().children()), segments()
    threads = set(threading.enumerate())
    pipeline = from_source(own_id)
    pipeline.start_py_workers()
    assert set(threading.enumerate()) <= threads
    workers = {each.pid for each in set(psutil.Process().children()) - before[0]}
    assert len(workers) == 2
    assert segments() > before[1]
    if runs:
        assert {*run(pipeline), *run(pipeline)} == workers
    if closes:
        pipeline.close()
    else:
        del pipeline
    assert (set(psutil.Process().children()), segments()) == before


def test_close_ends_a_stuck_worker_and_its_consumer():
    reader, writer = os.pipe()

    def stuck(_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.write(writer, b"%10d" % os.getpid())
        time.sleep(LONG_WAIT)

    pipeline = from_source(stuck)
    pipeline.build()
    with ThreadPoolExecutor(1) as consumer:
        result = consumer.submit(pipeline.run)
        worker = int(os.read(reader, 10))
        pipeline.close()
        assert "closed" in str(result.exception(LONG_WAIT))
    assert not psutil.pid_exists(worker)
    os.close(reader)
    os.close(writer)


def test_no_workers_means_this_process():
    with from_source(own_id, settings={"py_num_workers": 0}) as pipeline:
        assert run(pipeline) == [os.getpid()]


def test_the_settings_are_attributes():
    def read(pipeline):
        return pipeline.py_num_workers, pipeline.py_start_method, pipeline.py_callback_pickler

    assert read(Pipeline()) == (1, "fork", None)
    given = Pipeline(py_num_workers=3, py_start_method="spawn", py_callback_pickler=pickle)
    assert read(given) == (3, "spawn", pickle)
    with pytest.raises(AttributeError):
        given.py_num_workers = 4


@pytest.mark.parametrize(
    ("source", "settings", "reason"),
    [
        (None, {}, "needs a 'source'"),
        (lambda: 0, {}, "one argument"),
        (by_step, {"py_num_workers": -1}, "py_num_workers"),
        (by_step, {"py_num_workers": 10**6}, "py_num_workers"),
        (by_step, {"py_start_method": "thread"}, "py_start_method"),
        (by_step, {"py_callback_pickler": "dill"}, "py_callback_pickler"),
    ],
)
def test_bad_arguments_are_refused(source, settings, reason):
    with pytest.raises(ArgumentError, match=reason):
        from_source(source, settings=settings).build()


@pytest.mark.parametrize(("source", "pickler"), [(generate(), None), (lambda _: 0, (pickle, {}))])
def test_a_source_with_no_pickle_is_named(source, pickler):
    settings = {"py_start_method": "spawn", "py_callback_pickler": pickler}
    with pytest.raises(PipelineError, match="must be picklable") as caught:
        from_source(source, settings=settings).build()
    assert __file__ in str(caught.value)


def test_a_marked_function_needs_no_module(monkeypatch):
    module = type(sys)("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    exec("def total(n, *, base=10): return n + total(n - 1) if n else base", vars(module))
    pickled = Pickler(None).loader(pickle_by_value(module.total))
    monkeypatch.delitem(sys.modules, "only_here")
    assert pickle.loads(pickled)()(3) == 16


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
from feedline import Pipeline, PipelineError, fn

def make(*sources, parallel=True):
    pipeline = Pipeline(1, 1, py_start_method=sys.argv[1], prefetch_queue_depth=1)
    pipeline.set_outputs(*(fn.external_source(each, parallel=parallel) for each in sources))
    return pipeline
"""
UNTIL_KILLED = """
LOCK = threading.Lock()

def locked(step):
    with LOCK:
        return np.array([os.getpid()])

def main(offset):
    pipeline = make(locked, lambda step: time.sleep(99 * step) or np.array([offset]))
    print(*(batch.at(0) for batch in pipeline.run()), flush=True)
    pipeline.run()

if __name__ == "__main__":
    main(7)
"""
INTERRUPTED = """
make([np.ones(1)], parallel=False).run()
print(any(name.startswith("feedline._data.parallel") for name in sys.modules))
signal.signal(signal.SIGINT, signal.default_int_handler)
reader, writer = os.pipe()

def interrupting():
    os.killpg(0, signal.SIGINT)
    os.read(reader, 1)
    yield from np.arange(99)[:, None]

pipeline = make(interrupting)
try:
    pipeline.run()
except KeyboardInterrupt:
    os.write(writer, b".")
print(pipeline.run()[0].at(0), flush=True)
if os.fork() == 0:
    raise SystemExit
os.wait()
print(*(pipeline.run()[0].at(0) for _ in range(4)))
"""


def launched(folder, script, method):
    (folder / "script.py").write_text(PRELUDE + script)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", folder / "script.py", method]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_busy_worker_ends_with_a_parent_that_is_killed(tmp_path, method):
    with launched(tmp_path, UNTIL_KILLED, method) as parent:
        worker, offset = map(int, parent.stdout.readline().split())
        parent.kill()
        # The pipes close only when every process that inherited them has ended.
        assert parent.communicate(timeout=LONG_WAIT) == ("", "")
    assert (offset, worker != parent.pid) == (7, True)


def test_ctrl_c_and_a_fork_lose_nothing_and_exit_is_clean(tmp_path):
    with launched(tmp_path, INTERRUPTED, "fork") as parent:
        output, errors = parent.communicate(timeout=LONG_WAIT)
    assert (output.split(), errors, parent.returncode) == (["False", *"01234"], "", 0)


def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    with launched(tmp_path, "make(np.ones((999, 1, 99))).run()", "spawn") as parent:
        _, errors = parent.communicate(timeout=LONG_WAIT)
    assert "exited with code 1. Unless 'py_start_method' is 'fork'" in errors
