"""The loader beside PyTorch's: batches, ways of running, errors, and the user's objects."""

import copy
import errno
import gc
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torch_images import (
    ImageFolder,
    assert_same,
    augmented,
    picture,
    small,
    timm_data,
    torchvision,
    v1,
    v2,
    write_folder,
)

from feedline import DataLoader
from feedline._torch import views


@pytest.fixture
def root(tmp_path):
    return write_folder(tmp_path / "photos")


def epochs(kind, dataset, count=2, **options):
    torch.manual_seed(3), random.seed(3), np.random.seed(3)
    loader = kind(dataset, **options)
    return [list(loader) for _ in range(count)], torch.rand(1)


def as_in_pytorch(dataset, **options):
    assert_same(epochs(DataLoader, dataset, **options), epochs(data.DataLoader, dataset, **options))
    return DataLoader(dataset, **options).explain()


def in_memory(name, transform):
    kind = getattr(torchvision.datasets, name)
    dataset = kind.__new__(kind)
    torchvision.datasets.VisionDataset.__init__(dataset, None, transform=transform)
    images = np.stack([picture(28, 28, x, "RGB" if "CIFAR" in name else "L") for x in range(9)])
    dataset.data = images if "CIFAR" in name else torch.from_numpy(images)
    dataset.targets = list(range(9)) if "CIFAR" in name else torch.arange(9)
    return dataset


def seed_worker(_):
    random.seed(data.get_worker_info().seed)


def mixed_up(samples):
    images, labels = data.default_collate(samples)
    return v2.MixUp(num_classes=3)(images, labels), os.getpid() == PROCESS


PROCESS = os.getpid()
KNOWN = {
    "folder": lambda root: ImageFolder(root, small()),
    "timm": lambda root: timm_data.ImageDataset(
        str(root), transform=timm_data.create_transform(16)
    ),
    "cifar": lambda root: in_memory("CIFAR100", v1.Compose([v1.Pad(3), v1.ToTensor()])),
    "mnist": lambda root: in_memory("FashionMNIST", small(v1.Pad(1, 9))),
    "parts": lambda root: data.Subset(
        ImageFolder(root, small()) + in_memory("CIFAR10", small()), torch.tensor([-1, 0, 13, 5])
    ),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", KNOWN)
def test_known_datasets_run_on_threads(root, name, workers):
    options = {"batch_size": 5, "shuffle": True, "num_workers": workers}
    explained = as_in_pytorch(KNOWN[name](root), **options, persistent_workers=bool(workers))
    assert explained.is_native and explained.threads and not explained.processes
    assert all(step.is_native for step in explained.steps) and explained.steps


@pytest.mark.parametrize(
    "options",
    [
        {"worker_init_fn": seed_worker},
        {"collate_fn": mixed_up},
        {"collate_fn": list, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_the_users_functions_get_processes_and_batches_stay_native(root, options):
    explained = as_in_pytorch(ImageFolder(root, small()), batch_size=4, num_workers=1, **options)
    assert explained.is_native and explained.processes == 1


def test_with_no_workers_collating_is_off_the_callers_thread(root):
    loader = DataLoader(ImageFolder(root, small()), 4, collate_fn=lambda _: threading.get_ident())
    assert threading.get_ident() not in list(loader)


def test_images_of_other_sizes_and_formats(root):
    picture(mode="P").save(root / "class0" / "0.png")
    picture().save(root / "class1" / "1.jpg", progressive=True)
    dataset = ImageFolder(root, v2.Compose([v2.Resize(20), v2.ToImage()]), target_transform=str)
    for options in {"batch_size": 1}, {"batch_size": None}, {"batch_size": 5, "collate_fn": list}:
        assert as_in_pytorch(dataset, **options).is_native
    with pytest.raises(RuntimeError, match="equal size"):
        list(DataLoader(dataset, 12))


class Own(data.Dataset):
    def __init__(self, root, side=12):
        self.paths, self.calls = sorted(root.glob("*/*")), 0
        self.transforms = {"train": augmented(v1.Resize(side), v1.RandomChoice([v1.Pad(0)] * 2))}

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        self.calls += 1
        assert isinstance(self.transforms["train"], v1.Compose) and isinstance(self, Own)
        image = Image.open(self.paths[index]).convert("RGB")
        return {"image": self.transforms["train"](image), "noise": np.random.rand(), "index": index}


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_dataset_of_ones_own_gives_pytorchs_very_batches(root, options):
    # Large enough to be sent in buffers that are used again, while all batches are kept.
    dataset = Own(root, side=200)
    explained = as_in_pytorch(dataset, batch_size=3, shuffle=True, **options)
    assert not explained.is_native and all(step.is_native for step in explained.steps)


def test_buffers_are_used_again_only_when_their_batch_is_dropped(root):
    dataset = ImageFolder(root, small(v1.Lambda(lambda x: x), side=400))
    loader = DataLoader(dataset, sampler=list(range(12)) * 4, num_workers=1)
    kept = [(x, images[0, 1:]) for x, (images, _) in enumerate(loader) if x % 5 == 0]
    assert_same([image for _, image in kept], [dataset[x % 12][0][1:] for x, _ in kept])


def test_workers_share_one_index_and_the_process_is_unchanged(root):
    views._indexes.clear()
    dataset, opener = Own(root), Image.OPEN["JPEG"]
    transform, loader = dataset.transforms["train"], DataLoader(dataset, 3, num_workers=2)
    for _ in range(3):
        list(loader)
    assert loader._own().runner.native.stores.entropy_index.counts().records == 12
    assert Image.OPEN["JPEG"] == opener and type(dataset) is Own
    assert loader.dataset.transforms["train"] is transform and loader.dataset == dataset
    list(DataLoader(dataset))
    loader.dataset.extra = 1
    assert (dataset.calls, dataset.extra) == (12, 1)
    for other in copy.copy(loader.dataset), pickle.loads(pickle.dumps(loader)).dataset:
        other.extra = 2
        assert isinstance(other, Own) and dataset.extra == 1


@pytest.mark.parametrize("own", [False, True])
def test_a_plain_loader_of_its_dataset_is_native_too(root, own, monkeypatch):
    dataset = Own(root) if own else ImageFolder(root, small())
    wanted = epochs(data.DataLoader, dataset, 1, batch_size=4, num_workers=1)
    monkeypatch.setattr(Image.core, "jpeg_decoder", None)
    assert_same(
        epochs(data.DataLoader, DataLoader(dataset).dataset, 1, batch_size=4, num_workers=1), wanted
    )


def test_a_change_reaches_persistent_workers(root):
    class Scale:
        factor = 1

        def __call__(self, image):
            return image * 0 + self.factor

    dataset = ImageFolder(root, v1.Compose([small(), scale := Scale(), lambda x: (x, os.getpid())]))
    loader = DataLoader(dataset, 12, num_workers=1, persistent_workers=True)

    def seen():
        (((images, processes), _),) = loader
        return images.max().item(), processes[0].item()

    first = seen()
    assert seen() == first
    scale.factor = 5
    assert seen()[0] == 5


def test_what_a_worker_is_told_and_set_up_with(root):
    def set_up(worker):
        data.get_worker_info().dataset.transform = lambda _: worker + 10

    as_in_pytorch(
        ImageFolder(root, small(v1.Lambda(lambda x: x))), num_workers=2, worker_init_fn=set_up
    )


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("own", [False, True])
def test_broken_files_are_named_or_replaced(root, own, workers):
    (cut := root / "class0" / "00.jpg").write_bytes(cut.read_bytes()[:900])
    (root / "class0" / "03.jpg").write_bytes(b"<html>")
    dataset = ImageFolder(root, small(*[v1.Lambda(lambda x: x)] * own))
    with pytest.raises(OSError, match=r"00\.jpg"):
        list(DataLoader(dataset, 4, num_workers=workers))
    loader = DataLoader(dataset, 12, num_workers=workers, on_error="replace")
    ((images, labels),) = loader
    sound = [dataset[x] for x in range(2, 12)]
    for image, label in zip(images, labels, strict=True):
        assert any(torch.allclose(image, x) and label == y for x, y in sound)
    assert sorted(os.path.basename(x.source) for x in loader.bad_samples) == ["00.jpg", "03.jpg"]
    with pytest.raises(OSError, match="max_bad_samples"):
        list(DataLoader(dataset, num_workers=workers, on_error="replace", max_bad_samples=1))


@pytest.mark.parametrize("error", [OSError(errno.EIO, "outage"), ValueError("a mistake")])
def test_outages_and_mistakes_are_not_replaced(root, error):
    def fail(_):
        raise error

    with pytest.raises(type(error)):
        list(DataLoader(ImageFolder(root, loader=fail), on_error="replace"))


def test_pillows_limits_hold(root, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(Image.DecompressionBombError, match=r"00\.jpg"):
        list(DataLoader(ImageFolder(root, small())))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "worker_init_fn": seed_worker}])
@pytest.mark.parametrize(
    "last", [v1.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]), v1.RandomErasing(1)]
)
def test_a_device_gets_the_same_batches(root, last, options):
    picture().save(root / "class0" / "0.png")
    dataset = ImageFolder(root, v1.Compose([augmented(), last]))
    found = epochs(DataLoader, dataset, batch_size=5, device="cpu", **options)
    assert_same(found, epochs(DataLoader, dataset, batch_size=5, **options))
    assert all(x.is_meta for batch in DataLoader(dataset, 5, device="meta") for x in batch)


RANDOM = {
    "crops": lambda: [v1.RandomCrop((60, 20), 5, True), v1.RandomResizedCrop(16, (0.3, 1))],
    "warps": lambda: [v2.RandomPerspective(), v2.RandomRotation(30), v2.Resize((16, 16))],
    "order": lambda: [
        v1.RandomOrder([v1.Resize((20, 20)), v1.CenterCrop(30)]),
        v1.Resize((16, 16)),
    ],
    "auto": lambda: [v2.Resize((16, 16)), v2.AutoAugment(), v2.GaussianBlur(5)],
    "timm": lambda: timm_data.create_transform(16, True, auto_augment="rand-tweights").transforms[
        :3
    ],
}
ERASING = [
    v1.RandomErasing(value="random"),
    timm_data.random_erasing.RandomErasing(0.8, mode="rand", max_count=3, device="cpu"),
]


@pytest.mark.parametrize("name", [*RANDOM, 0, 1])
def test_native_draws_have_the_originals_distributions(root, name):
    from scipy import stats

    steps = [*RANDOM[name](), v1.ToTensor()] if name in RANDOM else [small(), ERASING[name]]
    dataset, features = ImageFolder(root, v1.Compose(steps)), []
    for kind in DataLoader, data.DataLoader:
        ((images, _),), *_ = epochs(kind, dataset, 1, batch_sampler=[[1] * 1000])[0]
        halves = images[..., :8].mean((2, 3)), images[:, :, :8].mean((2, 3)), images.std((2, 3))
        features.append(torch.cat(halves, 1) + torch.randn(1000, 9) * 0.003)
    assert stats.ks_2samp(*features).statistic.max() < 0.09
    assert DataLoader(dataset).explain().is_native


def test_draws_depend_on_neither_threads_nor_processes_but_on_the_rank(root, monkeypatch):
    dataset, ways = ImageFolder(root, augmented()), [{}, {"num_workers": 2}]
    ways += [{"num_workers": 2, "worker_init_fn": seed_worker}]
    first, *others = (epochs(DataLoader, dataset, batch_size=5, **way) for way in ways)
    assert_same(others, [first] * 2)
    monkeypatch.setenv("RANK", "1")
    assert not torch.equal(epochs(DataLoader, dataset, batch_size=5)[0][0][0][0], first[0][0][0][0])


def test_only_the_samplers_own_samples_stand_in(root):
    (root / "class0" / "00.jpg").write_bytes(b"")
    loader = DataLoader(ImageFolder(root, small()), sampler=[0, 1, 2], on_error="replace")
    assert {label.item() for _ in range(9) for _, label in loader} == {0}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_that_draws_as_it_is_called(root, workers):
    class Eager:
        def __iter__(self):
            return iter(torch.randperm(12).view(3, 4).tolist())

    as_in_pytorch(ImageFolder(root, small()), batch_sampler=Eager(), num_workers=workers)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_an_error_and_ends_once(workers):
    class Circling(data.IterableDataset):
        given = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.given = (self.given + 1) % 6
            return self.given or next(iter(()))

    batches = iter(
        DataLoader(Circling(), 2, num_workers=workers, collate_fn=lambda x: 6 // (x[0] - 1))
    )
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [3, 1]


def test_patched_and_wrapped_datasets_run_their_own_code(root, monkeypatch):
    class Wrapper:
        inner = DataLoader(ImageFolder(root, small())).dataset

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __getitem__(self, index):
            return self.inner[index][0], 99

    assert next(iter(data.DataLoader(Wrapper(), sampler=[0])))[1] == 99
    monkeypatch.setattr(torchvision.datasets.folder, "pil_loader", lambda _: picture())
    assert not as_in_pytorch(ImageFolder(root, small()), batch_size=5).is_native


def test_an_epoch_with_workers_keeps_the_transform_that_it_began_with(root):
    dataset, sides = ImageFolder(root, small()), set()
    for images, _ in DataLoader(dataset, 1, num_workers=1):
        dataset.transform = small(side=4)
        sides.add(images.shape[-1])
    assert sides == {16}


def test_text_that_goes_through_a_transform_is_no_path():
    class Captions(data.Dataset):
        transform = v1.RandomChoice([str.upper])

        def __init__(self):
            self.settings = {"transform": v1.Compose([self.transform]), "calls": 0}
            self.own = self.transform

        def __getitem__(self, _):
            self.settings["calls"] += 1
            return self.own(self.settings["transform"]("a cat"))

    assert list(DataLoader(dataset := Captions(), sampler=[0])) == [["A CAT"]]
    assert dataset.settings["calls"] == 1


def test_threads_and_processes_end_with_the_loader(root):
    gc.collect()
    before = set(threading.enumerate())
    for dataset in ImageFolder(root, small()), Own(root):
        next(iter(DataLoader(dataset, num_workers=2, persistent_workers=True)))
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    assert not multiprocessing.active_children()


def test_importing_feedline_loads_no_pytorch():
    code = "import sys; from feedline import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
