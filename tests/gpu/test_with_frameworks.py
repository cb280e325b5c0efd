"""What only a real GPU shows: the frameworks' own streams, memory and processes."""

import numpy as np
import pytest
import torch
from gpu_runs import assert_equal_outputs, host_outputs
from graph_runs import encode, feed, noise, pipeline_of, run
from PIL import Image

import feedline
from feedline import PipelineError, fn
from feedline.plugin.pytorch import DALIGenericIterator, feed_ndarray
from feedline.plugin.pytorch.experimental import proxy

pytestmark = pytest.mark.filterwarnings("ignore:.* no GPU")
LAG = 20_000_000  # GPU cycles, which is far longer than a small batch takes to make


@pytest.fixture(autouse=True)
def real_gpu(device_kind):
    if device_kind != "gpu":
        pytest.skip("needs a real GPU")


@pytest.fixture
def folder(tmp_path):
    for number in range(24):
        (tmp_path / f"{number % 3}").mkdir(exist_ok=True)
        picture = Image.fromarray(noise(20, 24, 3, seed=number)).resize((300 + number, 211))
        picture.save(tmp_path / f"{number % 3}" / f"{number}.jpg", subsampling=number % 3)
    return tmp_path


def step_numbers(step):
    return np.full((2, 1 << 18), step, np.float32)


def sample_number(info):
    return np.int32([info.idx_in_epoch])


@pytest.mark.parametrize("mode", ["", "deliver"])
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_a_consumer_that_lags_reads_each_batch_as_it_was_given(monkeypatch, mode, on_own_stream):
    monkeypatch.setenv("FEEDLINE_CUDA", mode)
    data = fn.external_source(step_numbers).gpu()
    loader = DALIGenericIterator(pipeline_of(data, batch_size=2, prefetch_queue_depth=2), ["x"])
    with torch.cuda.stream(torch.cuda.Stream() if on_own_stream else None):
        seen = []
        for _ in range(20):
            batch = next(loader)[0]["x"]
            torch.cuda._sleep(LAG)
            seen.append(torch.stack(batch.aminmax()))
        assert torch.stack(seen).tolist() == [[step, step] for step in range(20)]


def test_data_that_pytorch_is_still_making_is_waited_for():
    def slowly(step):
        made = torch.zeros(2, 1000, device="cuda")
        torch.cuda._sleep(LAG)
        return made.add_(step)

    with pipeline_of(fn.external_source(slowly, device="gpu"), batch_size=2) as pipeline:
        for step in range(5):
            assert np.unique(pipeline.run()[0].as_cpu().as_array()).tolist() == [step]


def test_cupy_and_pytorch_share_a_batch():
    import cupy

    with pipeline_of(feed([pixels := noise(5, 7)]).gpu()) as pipeline:
        dense = pipeline.run()[0].as_tensor()
    for view in (cupy.asarray(dense), cupy.from_dlpack(dense)):
        assert view.data.ptr == dense.data_ptr()
        np.testing.assert_array_equal(view.get()[0], pixels)
    target = torch.empty(1, 5, 7, dtype=torch.uint8, device="cuda")
    feed_ndarray(dense, target, torch.cuda.current_stream())
    np.testing.assert_array_equal(target.cpu()[0], pixels)


@pytest.mark.parametrize("mode", ["", "deliver"])
def test_jax_gets_its_batches_on_the_gpu(monkeypatch, mode):
    from feedline.plugin.jax import DALIGenericIterator

    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setenv("FEEDLINE_CUDA", mode)
    data = fn.external_source(step_numbers).gpu()
    loader = DALIGenericIterator([pipeline_of(data, batch_size=2, device_id=0)], ["x"])
    kept = [next(loader)["x"] for _ in range(8)]
    assert {each.platform for each in kept[0].devices()} == {"gpu"}
    assert [np.unique(each).tolist() for each in kept] == [[step] for step in range(8)]


def test_a_batch_too_large_for_the_gpu_is_an_error_that_leaves_it_usable():
    from feedline._storage.gpu import required_device, users_gpu

    with pytest.raises(PipelineError, match="out of memory on GPU 0"):
        users_gpu(required_device(0)).empty([1 << 42], np.dtype(np.uint8))
    assert torch.ones(3, device="cuda").sum().item() == 3
    with pipeline_of(feed([np.int32([4])]).gpu() + 1) as pipeline:
        assert pipeline.run()[0].as_cpu().at(0).tolist() == [5]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_python_workers_start_beside_a_gpu_in_use(start):
    torch.ones(1, device="cuda")
    data = fn.external_source(sample_number, batch=False, parallel=True).gpu()
    with pipeline_of(data, batch_size=2, py_num_workers=2, py_start_method=start) as pipeline:
        assert pipeline.run()[0].as_cpu().as_array().tolist() == [[0], [1]]


def test_epochs_of_the_training_recipe_equal_the_cpus(folder):
    def recipe(decoder):
        files, _ = fn.readers.file(file_root=str(folder), random_shuffle=True, seed=1)
        crops = fn.decoders.image_random_crop(files, device=decoder, seed=2)
        images = fn.resize(crops, size=[64, 64])
        return pipeline_of(crops, images, batch_size=8, num_threads=4, prefetch_queue_depth=3)

    with recipe("mixed") as on_gpu, recipe("cpu") as on_cpu:
        for _ in range(30):
            ours, theirs = host_outputs(on_gpu), host_outputs(on_cpu)
            assert_equal_outputs(ours[:1], theirs[:1])
            for x, y in zip(ours[1].samples, theirs[1].samples, strict=True):
                np.testing.assert_allclose(x.astype(int), y.astype(int), 0, 1)


def test_the_proxy_gives_batches_on_the_gpu():
    file = encode(noise(16, 16, 3), "JPEG")
    expected = run(fn.decoders.image(feed([file])))[0].samples[0]
    images = fn.decoders.image(fn.external_source(name="files"), device="mixed")
    with proxy.DALIServer(pipeline_of(images, batch_size=2)) as server:

        class Files(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return server.proxy(file)

        batches = list(proxy.DataLoader(server, Files(), batch_size=2, num_workers=2))
    assert len(batches) == 2 and all(batch.is_cuda for batch in batches)
    np.testing.assert_array_equal(batches[1][1].cpu(), expected)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "collate", [None, lambda samples: torch.utils.data.default_collate(samples)]
)
@pytest.mark.parametrize("placing", [{"pin_memory": True}, {"device": "cuda"}])
def test_the_loader_pins_or_moves_pytorchs_batches(folder, workers, collate, placing):
    from torchvision import datasets, transforms

    steps = [transforms.CenterCrop(200), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    seen = []
    for batch in feedline.DataLoader(
        dataset, 2, num_workers=workers, collate_fn=collate, **placing
    ):
        assert all(x.is_cuda if "device" in placing else x.is_pinned() for x in batch)
        torch.cuda._sleep(LAG)
        seen.append([x.to("cuda", non_blocking=True).clone() for x in batch])
    expected = list(torch.utils.data.DataLoader(dataset, 2))
    torch.testing.assert_close(seen, expected, check_device=False)
