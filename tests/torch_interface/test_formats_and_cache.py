import pytest
import torch
from PIL import Image
from torch_images import ImageFolder, assert_same, picture, small

import feedline

LIMIT = 1 << 24
KINDS = [
    ("jpg", "RGB", {"progressive": True}),
    *(("png", mode, {}) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")),
    *(("webp", mode, {"lossless": x}) for mode in ("RGB", "RGBA") for x in (False, True)),
    ("jpg", "CMYK", {}),
    ("bmp", "RGB", {}),
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("formats") / "a").mkdir()
    for number, (suffix, mode, options) in enumerate(KINDS):
        picture(seed=number, mode=mode).save(folder / f"{number:02}.{suffix}", **options)
    return ImageFolder(folder.parent, small())


def kept(loader):
    return loader._own().runner.native.stores.cache.counts().records


def test_only_rare_kinds_go_to_pillow(dataset, monkeypatch):
    expected, opened, plain = list(torch.utils.data.DataLoader(dataset, 5)), set(), Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.add(file.name[-6:]) or plain(file))
    assert_same(list(feedline.DataLoader(dataset, 5)), expected)
    assert opened == {"11.jpg", "12.bmp"}


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_cache_changes_no_batch_and_outlives_the_workers(dataset, start):
    workers = {"num_workers": 2, "multiprocessing_context": start, "worker_init_fn": abs}
    loader = feedline.DataLoader(dataset, 5, decoded_cache_limit=LIMIT, **workers if start else {})
    for _ in range(1 if start == "spawn" else 2):
        assert_same(list(loader), list(torch.utils.data.DataLoader(dataset, 5)))
        assert kept(loader) == len(KINDS)


def test_other_loaders_of_the_dataset_fill_the_cache_and_keep_it(dataset):
    loader = feedline.DataLoader(dataset, 5, decoded_cache_limit=LIMIT)
    for kind in (torch.utils.data.DataLoader, feedline.DataLoader):
        list(kind(loader.dataset, 4))
        assert kept(loader) == len(KINDS)


def test_a_cache_that_keeps_nothing_is_a_warning():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

        def __len__(self):
            raise NotImplementedError

    with pytest.warns(UserWarning, match="no image was kept"):
        assert sum(feedline.DataLoader(Stream(), decoded_cache_limit=LIMIT)) == 3


def test_a_negative_limit_is_refused(dataset):
    with pytest.raises(ValueError, match="decoded_cache_limit"):
        feedline.DataLoader(dataset, decoded_cache_limit=-1)
