"""Pipelines on the actors of a real Ray cluster. Actors start slowly, so tests share them."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from loopback_ray import ray_on_loopback
from small_pipelines import LONG_WAIT, pipeline_of, write_photos

from feedline import Pipeline, custom, fn, types
from feedline._engine.ray_pool import MOST_TRIES
from feedline._ir.errors import PipelineError
from feedline._ops import registry
from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.pytorch import DALIGenericIterator
from feedline.tensors import TensorListCPU


@pytest.fixture(scope="module")
def library():
    with ray_on_loopback() as ray:
        yield ray


@pytest.fixture
def ray(library):
    if not library.is_initialized():
        library.init("local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    return library


def contents(outputs):
    return [
        [(x.source_info(), x.layout(), x.dtype, x.shape(), np.array(x).tobytes()) for x in batch]
        for batch in outputs
    ]


def outcome(pipeline):
    try:
        return contents(pipeline.run())
    except PipelineError as error:
        return str(error)


def actor_processes(ray, pipeline):
    members = pipeline._executor()._actors._members
    asked = [each.handle.__ray_call__.remote(lambda _: os.getpid()) for each in members]
    return list(map(psutil.Process, ray.get(asked, timeout=LONG_WAIT)))


def have_ended(processes):
    deadline = time.monotonic() + LONG_WAIT
    while any(each.is_running() for each in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(each.is_running() for each in processes)


def test_batches_are_those_of_a_local_run_through_epochs_a_death_and_a_checkpoint(
    ray, tmp_path, caplog
):
    root = write_photos(tmp_path, each=19)
    Path(root, "class0", "3.jpg").write_bytes(b"broken")

    def loader_of(seed, **settings):
        def define():
            files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="reader")
            images = fn.random_resized_crop(fn.decoders.image(files), size=[64, 64])
            return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip()), labels

        pipeline = pipeline_of(define, 4, 1, seed=seed, on_error="replace", **settings)
        return pipeline, DALIGenericIterator(
            pipeline, ["x", "y"], reader_name="reader", last_batch_policy=LastBatchPolicy.PARTIAL
        )

    def plain(steps):
        return [[each.add_(1).numpy().tobytes() for each in step[0].values()] for step in steps]

    (here, local), (there, remote) = loader_of(1), loader_of(1, ray_actors=2)
    first, _ = actor_processes(ray, there)
    assert plain(remote) == plain(local)
    assert there.bad_samples == here.bad_samples != []

    for loader in (local, remote):
        loader.set_epoch(5)
    assert plain([next(remote)]) == plain([next(local)])
    first.suspend()  # so that it dies with batches in the making
    killer = threading.Timer(0.5, first.send_signal, [signal.SIGKILL])
    killer.start()
    rests = [plain(next(each) for _ in range(len(each) - 1)) for each in (local, remote)]
    assert rests[0] == rests[1]
    killer.join()
    deadline = time.monotonic() + LONG_WAIT
    while (
        "lost a Ray actor" not in caplog.text
    ):  # Ray is slow to report one that was still starting
        assert plain(remote) == plain(local) and time.monotonic() < deadline
    assert plain(remote) == plain(local)

    _, other = loader_of(2)
    next(other), next(other)
    remote.load_state_dict(other.state_dict())  # it has other seeds, so the actors compile again
    assert plain(remote) == plain(next(other) for _ in range(len(other) - 2))
    assert any(there.stats()["step_seconds"].values())

    processes = actor_processes(ray, there)
    assert len(processes) == 2 and first not in processes
    there.close()
    assert have_ended(processes)


def test_sources_samplers_own_operators_names_and_errors_all_travel(ray, tmp_path, monkeypatch):
    root = write_photos(tmp_path)
    Path(root, "class1", "7.jpg").write_bytes(b"broken")
    monkeypatch.chdir(tmp_path)

    @custom.operator("far_away")
    class FarAway:
        step: int = custom.argument(1, "What is added.")

        def infer(self, data):
            return data

        @staticmethod
        def run(out, data, step):
            for index in range(len(data)):
                out[index] = data[index] + step

    class Sampler:
        def __init__(self):
            self.lock = threading.Lock()  # it has no pickle

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __len__(self):
            return 7

        def __iter__(self):
            return iter(np.random.default_rng(self.epoch).permutation(10)[:7].tolist())

    def define():
        files, _ = fn.readers.file(file_root=".", sampler=Sampler())
        rows = ([np.arange(x + 1), np.arange(2)] for x in range(12))
        counts = fn.external_source(rows, dtype=types.INT64, layout="W")
        return fn.decoders.image(files), FarAway(counts, step=3), fn.random.uniform()

    try:
        local, remote = (pipeline_of(define, 2, seed=3, ray_actors=count) for count in (0, 1))
        expected = [outcome(local) for _ in range(12)]
        assert [outcome(remote) for _ in range(12)] == expected
    finally:
        registry.unregister("custom.far_away")
    assert any("7.jpg" in each for each in expected if isinstance(each, str))
    with pytest.raises(StopIteration):
        remote.run()
    processes = actor_processes(ray, remote)
    del remote
    gc.collect()
    assert have_ended(processes)


def test_the_trainer_may_be_a_task_and_lose_an_actor(ray, tmp_path):
    root = write_photos(tmp_path)

    def train(actors):
        with Pipeline(2, 1, seed=4, ray_actors=actors) as pipeline:
            files, _ = fn.readers.file(file_root=root, random_shuffle=True)
            pipeline.set_outputs(fn.random_resized_crop(fn.decoders.image(files), size=[8, 8]))
        batches = [pipeline.run()[0].as_array().tolist()]
        if actors:
            (member,) = pipeline._executor()._actors._members
            member.handle.__ray_call__.remote(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        return batches + [pipeline.run()[0].as_array().tolist() for _ in range(9)]

    assert ray.get(ray.remote(train).remote(1), timeout=2 * LONG_WAIT) == train(0)


def test_a_batch_that_kills_its_actors_fails_alone(ray):
    class Deadly:
        """In the place of a source's name. It ends the process that unpickles it."""

        def __reduce__(self):
            return os._exit, (1,)

    def source(step):
        batch = TensorListCPU(np.array([[step]]))
        batch.sources = [Deadly()] if step == 1 else None
        return batch

    with pipeline_of(lambda: fn.external_source(source), 1, 1, ray_actors=1) as pipeline:
        assert pipeline.run()[0].at(0) == 0
        with pytest.raises(PipelineError, match=f"step 1 was tried on {MOST_TRIES} Ray actors"):
            pipeline.run()
        assert [pipeline.run()[0].at(0) for _ in range(2)] == [2, 3]


def test_actors_that_find_other_files_are_refused(ray, tmp_path, monkeypatch):
    root, put = write_photos(tmp_path), ray.put

    def put_after_a_change(plan):
        Path(root, "class0", "0.jpg").unlink()
        return put(plan)

    monkeypatch.setattr(ray, "put", put_after_a_change)
    pipeline = pipeline_of(lambda: fn.readers.file(file_root=root), ray_actors=1)
    with pytest.raises(PipelineError, match=r"other samples \(9\) than the pipeline did \(10\)"):
        pipeline.build()


@pytest.mark.parametrize(
    ("define", "settings", "message"),
    [
        (lambda: fn.random.uniform().gpu(), {}, "run on the CPU"),
        (lambda: fn.flip(fn.external_source().gpu()), {}, "flip: .* can't be 'gpu'"),
        (lambda: fn.python_function(function=time.time), {}, "each batch once, in order"),
        (fn.random.uniform, {"ray_actors": -1}, "at least 0"),
        (fn.random.uniform, {"ray_actors": 0, "ray_options": {"num_cpus": 1}}, "needs 'ray_act"),
        (fn.random.uniform, {"ray_options": [1]}, "must be a dictionary"),
        (fn.random.uniform, {"ray_options": {"max_restarts": 1}}, "can't have 'max_restarts'"),
        (fn.random.uniform, {"ray_options": {"num_cpus": "2"}}, "must be a number"),
        (fn.random.uniform, {"ray_options": {"cpus": 1}}, "Ray refuses the 'ray_options'.*cpus"),
    ],
)
def test_what_cannot_run_on_actors_is_refused(ray, define, settings, message):
    with pytest.raises(PipelineError, match=message):
        pipeline_of(define, **{"ray_actors": 1} | settings).build()


def test_a_serialized_pipeline_names_no_cluster():
    options = {"runtime_env": {"env_vars": {"TOKEN": "private"}}}
    remote = pipeline_of(fn.random.uniform, seed=1, ray_actors=2, ray_options=options)
    assert b"ray_" not in remote.serialize() and b"private" not in remote.serialize()


def test_a_shutdown_is_an_error_and_starts_no_cluster(ray):
    pipeline = pipeline_of(fn.random.uniform, ray_actors=1)
    pipeline.run()
    ray.shutdown()
    with pytest.raises(PipelineError, match="Ray was shut down"):
        for _ in range(4):
            pipeline.run()
    pipeline.close()
    with pytest.raises(PipelineError, match=r"call `ray\.init`"):
        pipeline_of(fn.random.uniform, ray_actors=1).build()
    assert not ray.is_initialized()


def test_text_objects_and_bfloat16_pass_through_actors(ray):
    def define():
        text, objects = (fn.external_source([x]) for x in (["é", ""], [{"a": 1}, {}]))
        half = fn.random.uniform(values=[1.5], shape=[20_000], dtype=types.BFLOAT16)
        return {"text": fn.copy(text), "objects": objects, "half": half}

    with pipeline_of(define, 2, ray_actors=1) as pipeline:
        batch = pipeline.run()
    assert (list(batch["text"]), list(batch["objects"])) == (["é", ""], [{"a": 1}, {}])
    assert batch["half"].dtype is types.BFLOAT16
    assert (batch["half"].as_array() == 1.5).all()
