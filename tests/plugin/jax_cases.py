"""Run by `test_jax.py`, in a process in which JAX has four CPU devices."""

import gc

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding
from small_pipelines import pipeline_of

from feedline import fn, pipeline_def, types
from feedline._ir.errors import PipelineError
from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.jax import DALIGenericIterator, data_iterator
from feedline.plugin.jax.clu import DALIGenericPeekableIterator, peekable_data_iterator
from feedline.plugin.jax.fn import jax_function
from feedline.plugin.jax.integration import _to_jax_array

DEVICES = jax.devices()
GRID = Mesh(np.array(DEVICES[::-1]).reshape(2, 2), ("a", "b"))
NAMES = {"output_map": ["number", "noise"], "reader_name": "reader"}


def noisy(shard_id, num_shards, shuffles=True):
    reader = {"shard_id": shard_id, "num_shards": num_shards, "random_shuffle": shuffles}
    number = fn.readers.file(files=[__file__] * 24, name="reader", **reader)[1]
    return fn.cat(number, number), fn.random.uniform(shape=[4])


def on_grid(*spec):
    return NamedSharding(GRID, PartitionSpec(*spec))


def epoch(iterator, name="number"):
    return np.array([step[name] for step in iterator])


@pytest.mark.parametrize(
    ("sharding", "shards"),
    [
        (on_grid(("a", "b")), 4),
        (on_grid("b"), 2),
        (on_grid("a", "b"), 2),
        (on_grid(), 1),
        (SingleDeviceSharding(DEVICES[2]), 1),
    ],
)
def test_global_arrays(sharding, shards):
    make = data_iterator(noisy, **NAMES, sharding=sharding)
    iterator = make(shuffles=False, batch_size=8, seed=1)
    step = next(iterator)
    assert (len(iterator), len(iterator.checkpoints())) == (3, shards)
    assert step["noise"].sharding == sharding and len(np.unique(step["noise"])) == 32
    rows = np.arange(24).reshape(shards, -1)[:, : 8 // shards].reshape(8, 1).repeat(2, 1)
    for piece in step["number"].addressable_shards:
        assert np.array_equal(piece.data, rows[piece.index])
    assert jax.jit(lambda x: x.sum())(step["number"]) == rows.sum()


@pytest.mark.parametrize("devices", [DEVICES, DEVICES[:1:-1], DEVICES[3:]])
def test_pmap(devices):
    iterator = data_iterator(noisy, **NAMES, devices=devices)(batch_size=8)
    step = next(iterator)["number"]
    assert step.shape == (len(devices), 8 // len(devices), 2)
    assert {x.device: x.index[0].start or 0 for x in step.addressable_shards} == {
        device: number for number, device in enumerate(devices)
    }
    sums = jax.pmap(lambda x: x.sum(), devices=devices)(step)
    assert np.array_equal(sums, np.sum(np.asarray(step), (1, 2)))
    assert sorted(epoch(iterator)[..., 0].ravel()) == list(range(24))


def test_checkpoints():
    make = data_iterator(noisy, **NAMES, sharding=on_grid(("a", "b")))
    next(first := make(batch_size=8))
    second, third = make(batch_size=8, checkpoints=first.checkpoints()), make(batch_size=8)
    third.load_state_dict(first.state_dict())
    expected = [next(first)["noise"], next(first)["noise"], *epoch(first, "noise")]
    for each in (second, third):
        assert np.array_equal([*epoch(each, "noise"), *epoch(each, "noise")], expected)


def test_pipelines_of_ones_own():
    def pipelines(count):
        return [pipeline_def(noisy)(x, count, False, batch_size=2) for x in range(count)]

    stacked = next(DALIGenericIterator(pipelines(2), **NAMES))["number"]
    assert stacked[..., 0].tolist() == [[0, 1], [12, 13]] and stacked.devices() == set(DEVICES[:2])
    crowded = next(DALIGenericIterator(pipelines(6), **NAMES))["number"]
    assert crowded[:, 0, 0].tolist() == list(range(0, 24, 4))
    with pytest.raises(PipelineError, match="3 pipelines for 2 parts"):
        DALIGenericIterator(pipelines(3), **NAMES, sharding=on_grid("a"))
    with pytest.raises(PipelineError, match="multiple of the 4 shards, not 6"):
        data_iterator(noisy, **NAMES, devices=DEVICES)(batch_size=6)
    with pytest.raises(PipelineError, match="the output 'number'"):
        next(DALIGenericIterator(pipelines(2), **NAMES, sharding=on_grid("a", None, "b")))


@pytest.mark.parametrize(("stacks", "shape"), [(None, (5, 5, 2)), (True, (5, 1, 5, 2))])
def test_a_sole_pipeline_gives_whole_epochs(stacks, shape):
    iterator = data_iterator(**NAMES, pmap_compatible=stacks)(noisy)(0, 1, batch_size=5)
    assert isinstance(next(iterator)["noise"], jax.Array)
    first, second = epoch(iterator), epoch(iterator)
    assert first.shape == shape and set(first.flat) == set(second.flat) == set(range(24))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("placement", [{}, {"sharding": on_grid()}, {"pmap_compatible": True}])
def test_an_array_that_is_held_is_never_overwritten(placement):
    def define():
        return fn.external_source(lambda step: np.full((2, 1 << 15), step, np.int32)) + 1

    iterator = DALIGenericIterator(pipeline := pipeline_of(define, 2), ["x"], **placement)
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    held = [next(iterator)["x"] for _ in range(4)]
    doubled = [double(next(iterator)["x"]) for _ in range(40)]  # computed while the loop goes on
    pipeline.close()
    del iterator, pipeline
    gc.collect()
    assert [np.unique(x).tolist() for x in held] == [[x] for x in range(1, 5)]
    assert [np.unique(x).tolist() for x in doubled] == [[2 * x] for x in range(5, 45)]


def test_an_array_does_not_share_a_sources_own_memory():
    memory = np.zeros(4096 + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][:4096].reshape(2, -1)  # JAX would not copy it
    pipeline = pipeline_of(lambda: fn.external_source(lambda: aligned, no_copy=True), 2)
    held = next(DALIGenericIterator(pipeline, ["x"]))["x"].block_until_ready()
    memory[:] = 1
    assert not np.any(held)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"last_batch_policy": LastBatchPolicy.PARTIAL}, {"shard_id": 0, "num_shards": 1}, "FILL"),
        ({"devices": DEVICES, "sharding": on_grid()}, {}, "can't be given together"),
        ({"sharding": GRID}, {}, "must be a jax Sharding"),
        ({"devices": DEVICES}, {"shard_id": 0}, "leave it out"),
        ({"devices": DEVICES}, {"checkpoints": [b""]}, "1 checkpoints for 4 pipelines"),
        ({"devices": DEVICES, "output_map": ["x"]}, {}, "1 names for 2 outputs"),
    ],
)
def test_a_mistake_is_named(options, given, message):
    with pytest.raises(PipelineError, match=message):
        data_iterator(noisy, **NAMES | options)(batch_size=4, **given)


def test_a_jax_function_takes_whole_batches_and_keeps_layouts():
    images, calls = np.arange(24, dtype=np.float32).reshape(2, 3, 4), []

    @jax_function(num_outputs=2)
    @jax.jit
    @jax.vmap
    def mirror_and_sum(image):
        return image[:, ::-1], image.sum()

    def define():
        source = fn.external_source(lambda: images, layout="HW")
        assert jax_function(lambda x: calls.append(x.shape), num_outputs=0)(source) is None
        turned = jax_function(lambda x: x.swapaxes(1, 2), output_layouts="WH")(source)
        return *mirror_and_sum(source), turned

    outputs = pipeline_of(define, 2).run()
    assert [each.layout() for each in outputs] == ["HW", "", "WH"] and calls[0] == (2, 3, 4)
    expected = images[..., ::-1], images.sum((1, 2)), images.swapaxes(1, 2)
    assert all(map(np.array_equal, outputs, expected))


def test_ragged_samples_and_a_lost_batch_axis_are_refused():
    def ragged():
        return fn.external_source(lambda: [np.ones(1), np.ones(2)])

    with pytest.raises(PipelineError, match=r"the output 'x': samples of shapes \(1,\) and"):
        next(DALIGenericIterator(pipeline_of(ragged, 2), ["x"]))
    with pytest.raises(PipelineError, match="of one shape"):
        pipeline_of(lambda: jax_function(jax.numpy.abs)(ragged()), 2).run()
    with pytest.raises(PipelineError, match=r"shape \(\) for a batch of 2"):
        pipeline_of(lambda: jax_function(jax.numpy.sum)(fn.random.uniform()), 2).run()


def described(shard_id=0, num_shards=1):
    number = fn.readers.file(files=[__file__] * 8, shard_id=shard_id, num_shards=num_shards)[1]
    return {
        "half": fn.cast(number, dtype=types.BFLOAT16),
        "text": fn.python_function(number, function=lambda x: str(x[0])),
        "range": fn.python_function(number, function=lambda x: np.arange(x[0])),
    }


def test_a_dictionary_with_bfloat16_text_and_ragged_values():
    whole = next(data_iterator(described)(batch_size=4))
    assert (whole["half"].dtype, whole["half"].shape) == (jax.numpy.bfloat16, (4, 1))
    assert whole["text"] == ["0", "1", "2", "3"]
    assert [each.shape for each in whole["range"]] == [(0,), (1,), (2,), (3,)]
    sharded = next(data_iterator(described, sharding=on_grid("a"))(batch_size=4))
    assert sharded["text"] == ["0", "1", "4", "5"]
    assert sharded["half"].ravel().tolist() == [len(each) for each in sharded["range"]]
    stacked = next(data_iterator(described, devices=DEVICES[:2])(batch_size=4))
    assert stacked["text"] == [["0", "1"], ["4", "5"]]
    assert stacked["range"][1][0].devices() == {DEVICES[1]}


def test_a_peek_moves_nothing():
    def made(decorator):
        return decorator(noisy, **NAMES)(0, 1, batch_size=8, seed=1)

    plain, peekable = made(data_iterator), made(peekable_data_iterator)
    assert peekable.element_spec["noise"].shape == (8, 4)
    for _ in range(2):
        peekable.reset()
        for expected in plain:
            before = peekable.checkpoints()
            seen = peekable.peek_async().result()["noise"]
            assert peekable.checkpoints() == before
            assert seen is peekable.peek()["noise"] is next(peekable)["noise"]
            assert np.array_equal(seen, expected["noise"])
        with pytest.raises(StopIteration):
            peekable.peek()


@pytest.mark.parametrize(
    "placement",
    [{"devices": DEVICES[:2]}, {"sharding": on_grid("a")}, {"sharding": on_grid("a", "b")}],
)
def test_the_peekable_iterator_marks_filling(placement):
    iterator = peekable_data_iterator(noisy, **NAMES, **placement)(batch_size=10)
    for _ in range(2):
        kept = [np.ravel(x["number"])[::2][np.ravel(iterator.is_nonpadding)] for x in iterator]
        assert sorted(np.concatenate(kept)) == list(range(24))


def test_a_loop_that_peeks_first_sees_every_epoch_and_its_filling():
    iterator = peekable_data_iterator(noisy, **NAMES, auto_reset=True)(0, 1, batch_size=10)
    for _ in range(2):
        for own in (10, 10, 4):
            iterator.peek()
            assert iterator.is_nonpadding.sum() == own
            next(iterator)
            assert iterator.is_nonpadding.sum() == own
        with pytest.raises(StopIteration):
            iterator.peek()


def test_a_peekable_output_keeps_its_shape():
    batches = [np.zeros((2, 1), np.int32), np.zeros((2, 3), np.int32)]
    pipeline = pipeline_def(lambda: fn.external_source(batches))(batch_size=2)
    iterator = DALIGenericPeekableIterator(pipeline, ["x"])
    next(iterator)
    with pytest.raises(PipelineError, match=r"was .*2, 1.*, and is .*2, 3"):
        next(iterator)


def test_one_tensor_as_an_array():
    (batch,) = pipeline_def(lambda: types.Constant(np.int32([1, 2])))(batch_size=1).run()
    assert _to_jax_array(batch.as_tensor(), True).tolist() == [[1, 2]]
