import shutil

import numpy as np
import pytest
from PIL import Image

from feedline import Pipeline, fn
from feedline._frontend import eager
from feedline.experimental import dynamic as ndd

IMAGE = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)


def values(batch):
    return [np.asarray(each).tolist() for each in batch]


@pytest.fixture
def files(tmp_path):
    for number in range(5):
        np.save(tmp_path / f"{number}.npy", np.int32(number))
    return sorted(map(str, tmp_path.iterdir()))


def test_a_call_gives_what_a_pipeline_gives():
    pipeline = Pipeline(1)
    images = fn.external_source(lambda: [IMAGE], layout="HWC")
    pipeline.set_outputs(fn.resize(images, size=[3, 5]))
    made = ndd.resize(ndd.tensor(IMAGE, layout="HWC"), size=[3, 5])
    assert (made.shape, made.layout, made.dtype) == ((3, 5, 3), "HWC", ndd.uint8)
    assert np.array_equal(made, pipeline.run()[0].at(0))


def test_a_signature_is_compiled_once(monkeypatch):
    compiled, graphs = eager.compiled, []
    monkeypatch.setattr(eager, "compiled", lambda *x: graphs.append(x) or compiled(*x))
    for rows in (1, 2, 3):
        assert ndd.cast(IMAGE[:rows], dtype=ndd.float32).shape == (rows, 6, 3)
    assert len(graphs) == 1


def test_a_batch_anywhere_makes_the_result_a_batch():
    made = ndd.resize(IMAGE, size=ndd.batch([[2, 2], [3, 4]]))
    assert made.shape == [(2, 2, 3), (3, 4, 3)]
    assert ndd.as_tensor(made, pad=True).shape == (2, 3, 4, 3)
    with pytest.raises(ValueError, match="one positive batch size"):
        ndd.flip(made, batch_size=3)


def test_arithmetic_and_indexing():
    numbers = ndd.batch([[1, 4, 9], [16, 25]])
    assert values(2 * ndd.math.sqrt(numbers) + ndd.tensor(1)) == [[3, 5, 7], [9, 11]]
    assert values(numbers.slice[ndd.batch([2, 0]) :]) == [[9], [16, 25]]
    assert np.array_equal(ndd.tensor(IMAGE)[1, ::-2, ...], IMAGE[1, ::-2])
    with pytest.raises(IndexError):
        ndd.tensor(IMAGE)[4]


def test_draws_are_new_on_each_call_and_follow_the_seed():
    def draws(rng):
        return [values(ndd.random.uniform(batch_size=2, rng=rng)) for _ in range(4)]

    first = draws(ndd.random.RNG(1))
    assert len(set(np.ravel(first))) == 8
    assert first == draws(ndd.random.RNG(1)) != draws(ndd.random.RNG(2))
    ndd.random.set_seed(1)
    assert draws(None) == first


def test_a_reader_goes_through_epochs(files):
    reader = ndd.readers.Numpy(files=files, pad_last_batch=True)
    for _ in range(2):
        assert [values(x) for (x,) in reader.next_epoch(2)] == [[0, 1], [2, 3], [4, 4]]
    assert [x.item() for (x,) in ndd.readers.Numpy(files=files).next_epoch()] == [0, 1, 2, 3, 4]


def test_shuffling_readers_can_be_zipped(files):
    others = [shutil.copy(each, f"{each}.mask.npy") for each in files]
    first, second = (ndd.readers.Numpy(files=x, random_shuffle=True) for x in (files, others))
    for _ in range(3):
        orders = [[x.item() for (x,) in reader.next_epoch()] for reader in (first, second)]
        assert orders[0] == orders[1]


def test_a_most_batch_size_leaves_a_call_one_sample(files):
    assert ndd.readers.Numpy(files=files, max_batch_size=3)().item() == 0


def test_numbers_take_the_types_that_they_need():
    assert np.asarray(ndd.tensor([0.9, 254.6], ndd.uint8)).tolist() == [0, 254]
    assert (ndd.tensor(1.0) * np.float64(0.1)).item() == 0.1
    assert values(ndd.batch([[2], [1.5]])) == [[2], [1.5]]
    assert ndd.zeros(shape=ndd.batch([[2.7], [1.2]])).shape == [(3,), (1,)]


def test_numpy_takes_tensors():
    tensor = ndd.tensor([1, 4])
    assert (np.max(tensor), np.all(tensor > 0), np.sqrt(tensor).tolist()) == (4, True, [1, 2])


def test_a_batch_of_one_array_stays_one():
    array = np.arange(6).reshape(3, 2)
    batch = ndd.as_batch(array)
    assert np.shares_memory(batch.torch(copy=False).numpy(), array)
    assert not np.shares_memory(ndd.batch(array).torch(copy=False).numpy(), array)
    assert values(batch.tensors[1:].select([1, 0]).as_batch()) == [[4, 5], [2, 3]]


def test_a_checkpoint_resumes_readers_and_generators(files, tmp_path):
    def job(checkpoint):
        reader, rng = ndd.readers.Numpy(files=files, random_shuffle=True), ndd.random.RNG()
        checkpoint.register(reader), checkpoint.register(rng, "rng")
        return ((x.item(), rng()) for _ in range(3) for (x,) in reader.next_epoch())

    saved, loaded = ndd.checkpoint.Checkpoint(), ndd.checkpoint.Checkpoint()
    items, name = job(saved), str(tmp_path / "at_{seq:03d}.json")
    for _ in range(2):
        next(items)
        saved.collect()
        path = saved.save(name)
    assert loaded.load(name) == path == name.format(seq=1)
    assert list(job(loaded)) == list(items)


def test_imread(tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.png")
    assert np.array_equal(ndd.imread(path), IMAGE)
    assert ndd.imread([path, str(path)]).shape == [IMAGE.shape] * 2


def test_an_external_source_cycles():
    source = ndd.ExternalSource([1, 2], cycle="raise", dtype=ndd.float32)
    for _ in range(2):
        assert list(map(values, source.captured(2))) == [[1, 1], [2, 2]]


def test_the_cpu_stands_in_for_a_gpu(monkeypatch):
    monkeypatch.delenv("FEEDLINE_CUDA", raising=False)
    with pytest.warns(UserWarning, match="stay on the CPU"):
        assert ndd.tensor(IMAGE).gpu().device == ndd.Device("cpu")
    with pytest.raises(NotImplementedError, match="Pipeline"):
        ndd.stream()


def test_contexts_nest():
    with ndd.EvalMode.deferred, ndd.EvalContext(num_threads=3) as context:
        assert ndd.EvalMode.current() is ndd.EvalMode.deferred
        assert ndd.checkpoint.current() is context.checkpoint
    assert ndd.EvalContext.current() is ndd.EvalContext.default()


def test_torchdata_nodes(files):
    pytest.importorskip("torchdata")
    nodes = ndd.pytorch.nodes
    reader = nodes.Reader(ndd.readers.Numpy, batch_size=5, output_names=["data"], files=files)
    last = nodes.ToTorch(nodes.DictMapper(reader, lambda x: x + 1))
    assert [x.tolist() for (x,) in last] == [[1, 2, 3, 4, 5]]


@pytest.mark.parametrize("make", [lambda: ndd.zeros(shape=[2]), lambda: ndd.math.sqrt(0.0)])
def test_writing_to_a_result_changes_no_later_one(make):
    np.asarray(make())[...] = 7
    assert not np.asarray(make()).any()
