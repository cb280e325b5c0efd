import collections
import gc
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from feedline import Pipeline, fn, pipeline_def, types
from feedline._ir.errors import ArgumentError

os.environ["NO_GCE_CHECK"] = "true"
tf = pytest.importorskip("tensorflow")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

from feedline.plugin import tf as plugin  # noqa: E402
from feedline.plugin.tf import DALIDataset  # noqa: E402
from feedline.plugin.tf.experimental import DALIDatasetWithInputs, Input  # noqa: E402


@pipeline_def(batch_size=4)
def numbers(named=False, **reader):
    number = fn.readers.file(files=[__file__] * 8, **reader)[1]
    noise = fn.random.uniform(shape=[3])
    return {"number": number, "noise": noise} if named else (number, noise)


@pipeline_def(batch_size=2)
def sourced(source=None, **arguments):
    return fn.external_source(source, name="x", **arguments)


def first(dataset):
    return next(iter(dataset))


def listed(dataset):
    return [x.numpy().tolist() for each in dataset for x in tf.nest.flatten(each)]


def test_the_batches_are_those_of_run():
    pipeline = numbers(seed=1, random_shuffle=True)
    with tf.device("/gpu:0"):
        dataset = DALIDataset(pipeline, (tf.int32, tf.float32), ((4, 1), (4, 3)), batch_size=4)
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.element_spec == (tf.TensorSpec((4, 1), tf.int32), tf.TensorSpec((4, 3)))
    for outputs in list(dataset.take(9)):  # held, so reused memory would show
        for found, expected in zip(outputs, pipeline.run(), strict=True):
            np.testing.assert_array_equal(found, expected.as_array())


@pytest.mark.parametrize("seed", [1, None])
def test_passes_are_independent_and_only_a_seed_repeats_their_draws(seed):
    dataset = DALIDataset(numbers(seed=seed), batch_size=4)
    for step, (one, other) in enumerate(tf.data.Dataset.zip(dataset, dataset).take(2)):
        assert one[0][0] == other[0][0] == 4 * step
        assert np.array_equal(one[1], other[1]) == (seed is not None)


def test_a_dropped_pass_stops_its_workers():
    dataset = DALIDataset(numbers(), batch_size=4)
    before = set(threading.enumerate())
    for _ in range(3):
        first(dataset)
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        if not isinstance(thread, threading._DummyThread):
            thread.join(30)
            assert not thread.is_alive()


def test_keras_fits_and_goes_on_between_epochs():
    seen = []

    def source(info):
        seen.append(info.idx_in_epoch)
        x = np.float32([info.idx_in_epoch % 4 - 1.5])
        return x, 3 * x

    @pipeline_def
    def line():
        return tuple(fn.external_source(source, 2, batch=False, dtype=types.FLOAT, ndim=1))

    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.SGD(0.2), "mse")
    dataset = DALIDataset(line(), batch_size=4)
    model.fit(dataset, epochs=3, steps_per_epoch=8, verbose=0, shuffle=False)
    assert seen[:96] == list(range(96))
    assert model.evaluate(dataset, steps=2, verbose=0) < 1e-3


def test_structures():
    pair = collections.namedtuple("pair", "number rest")
    found = first(DALIDataset(numbers(), pair(tf.int32, {"a": tf.float32}), batch_size=4))
    assert (found.number.shape, found.rest["a"].shape) == ((4, 1), (4, 3))
    assert DALIDataset(numbers(True), batch_size=4).element_spec == {
        "number": tf.TensorSpec((None, 1), tf.int32),
        "noise": tf.TensorSpec((None, 3)),
    }
    by_name = ({"noise": tf.float32}, tf.int32)
    found = first(DALIDataset(numbers(True), by_name, ({"noise": None}, [4]), batch_size=4))
    assert (found[0]["noise"].shape, found[1].shape) == ((4, 3), (4,))


@pytest.mark.parametrize(
    ("shape", "declared", "expected"),
    [
        ((2, 1, 3), (2, None), (2, 3)),
        ((1, 3), (3,), (3,)),
        ((1, 1), (), ()),
        ((2,), (None, None), (2, 1)),
        ((2, 3), (3, 2), "does not fit"),
        ((2, 3), (None,), "does not fit"),
        ((2, 3), (2, None, None), "several ways"),
    ],
)
def test_only_axes_of_length_one_adapt(shape, declared, expected):
    dataset = DALIDataset(sourced([np.zeros(shape)]), tf.float64, declared, batch_size=2)
    if isinstance(expected, str):
        with pytest.raises(tf.errors.OpError, match=expected):
            first(dataset)
    else:
        assert [each.shape for each in first(dataset)] == [expected]


def test_a_failed_batch_does_not_end_the_pass():
    batches = [[np.zeros(1), np.zeros(2)], np.ones((2, 1), int), np.ones((2, 1))]
    iterator = iter(DALIDataset(sourced(batches), tf.float64, batch_size=2))
    for problem in ("different shapes", "is int64, but is declared as float64"):
        with pytest.raises(tf.errors.OpError, match=problem):
            next(iterator)
    assert listed(iterator) == [[[1], [1]]]


def test_text_objects_and_bfloat16():
    @pipeline_def
    def values():
        text, objects = fn.external_source([(["é\0", ""], [{"a": 1}] * 2)], num_outputs=2)
        return text, objects, fn.cast(types.Constant(np.float32([1.5])), dtype=types.BFLOAT16)

    dataset = DALIDataset(values(), (tf.string, tf.string, tf.bfloat16), batch_size=2)
    text, objects, halves = first(dataset)
    assert text.numpy().tolist() == ["é\0".encode(), b""]
    assert objects.numpy()[0].replace(b" ", b"") == b'{"a":1}'
    assert halves.dtype == tf.bfloat16 and halves.numpy().tolist() == [[1.5], [1.5]]


def test_borrowed_memory_is_copied():
    array = np.zeros((2, 4096))
    (batch,) = first(DALIDataset(sourced([array], no_copy=True), tf.float64, batch_size=2))
    array += 1
    assert not batch.numpy().any()


class FeedsItself(Pipeline):
    def iter_setup(self):
        pass


@pytest.mark.parametrize(
    ("make", "arguments", "problem"),
    [
        (lambda: numbers, {}, "call it"),
        (numbers, {"output_dtypes": tf.int32}, "1 types for 2 outputs"),
        (numbers, {"output_dtypes": (tf.int64, tf.float32)}, "output 0 is int32"),
        (numbers, {"output_dtypes": ("int32", tf.float32)}, "needs a tf.DType"),
        (numbers, {"output_shapes": [(4, 1)]}, "nested as the types"),
        (numbers, {"shapes": (), "output_shapes": ()}, "only one"),
        (numbers, {"num_threads": 0}, "num_threads"),
        (lambda: sourced([]), {}, "declare it"),
        (sourced, {}, "DALIDatasetWithInputs"),
        (FeedsItself, {}, "iter_setup"),
    ],
)
def test_mistakes(make, arguments, problem):
    with pytest.raises(ArgumentError, match=problem):
        DALIDataset(make(), batch_size=4, **arguments)


def test_the_default_batch_size_is_warned_of():
    with pytest.warns(UserWarning, match="replaces the pipeline's 4"):
        assert first(DALIDataset(numbers()))[0].shape == (1, 1)


def test_a_strategy_splits_a_batch_or_takes_a_dataset_for_each_replica():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def parts(distributed):
        local = strategy.experimental_local_results(first(distributed)[0])
        return [each.numpy().ravel().tolist() for each in local]

    def shard(context):
        shards = {"shard_id": context.input_pipeline_id, "num_shards": context.num_input_pipelines}
        return DALIDataset(numbers(**shards), batch_size=2)

    whole = DALIDataset(numbers(), batch_size=4)
    policy = whole.batch(1).options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF
    assert parts(strategy.experimental_distribute_dataset(whole)) == [[0, 1], [2, 3]]
    options = tf.distribute.InputOptions(
        experimental_fetch_to_device=False,
        experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA,
        experimental_place_dataset_on_device=True,
    )
    assert parts(strategy.distribute_datasets_from_function(shard, options)) == [[0, 1], [4, 5]]


def test_a_position_is_not_saved_in_silence(tmp_path):
    iterator = iter(DALIDataset(numbers(), batch_size=4))
    next(iterator)
    with pytest.raises(tf.errors.OpError):
        tf.train.Checkpoint(iterator=iterator).save(tmp_path / "position")


def fed(given, dtype=tf.int64, **source):
    return DALIDatasetWithInputs(
        sourced(**source), dtype, input_datasets={"x": given}, batch_size=2
    )


def test_inputs_of_samples_and_of_batches():
    five = tf.data.Dataset.range(5)
    with pytest.warns(UserWarning, match="last 1 samples"):
        assert listed(fed(five)) == [[0, 1], [2, 3]]
    for batch in (True, None):
        assert listed(fed(Input(five.batch(2), batch=batch)).repeat(2)) == [[0, 1], [2, 3], [4]] * 2
    inner = fed(five.take(4)).map(lambda batch: batch)
    assert listed(fed(Input(inner, batch=True)).prefetch(1)) == [[0, 1], [2, 3]]


def test_input_strings_are_bytes_unless_declared_as_text():
    strings = tf.data.Dataset.from_tensor_slices(["ab", "cd"])
    assert listed(fed(strings, tf.uint8)) == [[[97, 98], [99, 100]]]
    pipeline = sourced(dtype=types.STRING)
    text = DALIDatasetWithInputs(pipeline, input_datasets={"x": strings}, batch_size=2)
    assert listed(text) == [[b"ab", b"cd"]]


def test_a_failed_input_is_final():
    ratios = tf.data.Dataset.range(8).map(lambda x: 8 // (x - 2))
    iterator = iter(fed(ratios))
    assert next(iterator)[0].numpy().tolist() == [-4, -8]
    for _ in range(3):
        with pytest.raises(tf.errors.OpError, match="an input dataset failed"):
            next(iterator)


def test_mistaken_inputs():
    rows = tf.data.Dataset.range(4).batch(2)
    with pytest.raises(ArgumentError, match="layout"):
        fed(Input(rows, layout="X"), layout="Y")
    with pytest.raises(ArgumentError, match="single tensors"):
        fed(tf.data.Dataset.zip(rows, rows))
    with pytest.raises(ArgumentError, match="'x' is none of"):
        fed(rows, source=[])
    with tf.Graph().as_default(), pytest.raises(ArgumentError, match="eager"):
        fed(tf.data.Dataset.range(4))


def test_sessions():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(
            DALIDataset(numbers(), batch_size=4)
        )
        session.run(iterator.initializer)
        serialized = plugin.serialize_pipeline(numbers())
        declared = {"shapes": [(4, 1), ()], "dtypes": [tf.int32, tf.float32]}
        for outputs in (
            iterator.get_next(),
            plugin.DALIIterator()(pipeline=numbers(), device_id=0, **declared),
            plugin.DALIRawIterator()(serialized, exec_separated=True, **declared),
        ):
            assert [session.run(outputs)[0][0, 0] for _ in range(3)] == [0, 4, 0]


def test_an_operation_takes_its_batch_size_from_the_shapes_and_needs_no_gpu():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        with tf.device("/gpu:0"):
            outputs = plugin.DALIIterator()(numbers(), shapes=[(2, 1), ()])
        assert session.run(outputs)[0].tolist() == [[0], [1]]


def test_eager_operations_go_on_and_may_be_sparse():
    pipeline = sourced([[np.int32([1]), np.int32([2, 3])], np.int32([[4], [5]])])

    def step():
        (found,) = plugin.DALIIterator()(pipeline, sparse=[True], dtypes=[tf.int32])
        return tf.sparse.to_dense(found)

    assert listed([step(), tf.function(step)()]) == [[[1, 0], [2, 3]], [[4], [5]]]


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text("utf-8")
    (code,) = re.findall(r"(?s)```python\n(import tensorflow.*?)```", page)
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        (folder := Path("photos", str(number % 2))).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), number).save(folder / f"{number}.jpg")
    exec(code, {})
