"""The ways in which ImageNet scripts use DALI."""

import itertools
import math

import numpy as np
import pytest
import torch
from small_pipelines import epoch, joined, pipeline_of, write_photos

import feedline.ops as ops
import feedline.types as types
from feedline import fn
from feedline.pipeline import Pipeline, pipeline_def
from feedline.plugin.pytorch import DALIClassificationIterator, DALIGenericIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")

COLOURS = {"mean": [124.0, 116.0, 104.0], "std": [58.0, 57.0, 57.0]}
LABELS = [0] * 5 + [1] * 5


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pipeline_def(enable_conditionals=True)
def imagenet(root, rank, world, training):
    files, labels = fn.readers.file(
        file_root=root,
        shard_id=rank,
        num_shards=world,
        random_shuffle=training,
        pad_last_batch=True,
        name="Reader",
    )
    decoding = {"device": "mixed", "output_type": types.RGB, "device_memory_padding": 1 << 20}
    smooth = {"device": "gpu", "interp_type": types.INTERP_TRIANGULAR}
    if training:
        images = fn.decoders.image_random_crop(
            files, random_area=[0.1, 1.0], num_attempts=100, preallocate_width_hint=99, **decoding
        )
        images = fn.resize(images, resize_x=32, resize_y=32, **smooth)
    else:
        images = fn.decoders.image(files, **decoding)
        images = fn.resize(images, size=36, mode="not_smaller", **smooth)
    mirror = fn.random.coin_flip(probability=0.5) if training else False
    images = fn.crop_mirror_normalize(
        images.gpu(),
        dtype=types.FLOAT,
        output_layout="CHW",
        crop=(32, 32),
        mirror=mirror,
        **COLOURS,
    )
    return images, labels.gpu()


class OldStyle(Pipeline):
    def __init__(self, batch_size, device_id, root, world):
        super().__init__(batch_size, 2, device_id, seed=12 + device_id)
        self.batch_size, self.device_id, self.seed = batch_size, device_id, 12 + device_id
        self._executor = self._graph = "the script's own"
        self.input = ops.FileReader(
            file_root=root, shard_id=device_id, num_shards=world, random_shuffle=True
        )
        self.decode = ops.ImageDecoder(device="mixed", output_type=types.RGB)
        self.crop = ops.RandomResizedCrop(device="gpu", size=32, random_area=[0.08, 1.0])
        self.finish = ops.CropMirrorNormalize(
            device="gpu",
            output_dtype=types.FLOAT,
            output_layout=types.NCHW,
            image_type=types.RGB,
            **COLOURS,
        )
        self.coin = ops.CoinFlip(probability=0.5)
        self.to_long = ops.Cast(device="gpu", dtype=types.INT64)

    def define_graph(self):
        self.jpegs, self.labels = self.input(name="Reader")
        images = self.finish(self.crop(self.decode(self.jpegs)), mirror=self.coin())
        return [images, self.to_long(self.labels.gpu())]


def labels_of(steps):
    labels = []
    for (step,) in steps:
        assert (step["data"].shape[1:], step["data"].dtype) == ((3, 32, 32), torch.float32)
        assert 0.1 < step["data"].std() < 3
        labels += step["label"].squeeze(-1).long().tolist()
    return labels


@pytest.mark.parametrize("training", [True, False])
def test_function_style_on_three_ranks(photos, training):
    loaders = []
    for rank in range(3):
        pipe = imagenet(photos, rank, 3, training, batch_size=3, device_id=rank, seed=12 + rank)
        pipe.build()
        loaders.append(
            DALIClassificationIterator(
                pipe,
                reader_name="Reader",
                last_batch_policy=LastBatchPolicy.PARTIAL,
                auto_reset=True,
            )
        )
    for _ in range(2):
        assert {math.ceil(each._size / 3) for each in loaders} == set(map(len, loaders)) == {2}
        assert sorted(joined(map(labels_of, loaders))) == LABELS


def test_subclass_style_with_a_size_and_resets(photos):
    loaders = []
    for rank in range(2):
        pipe = OldStyle(3, rank, photos, 2)
        pipe.build()
        size = int(pipe.epoch_size("Reader") / 2)
        loaders.append(DALIClassificationIterator(pipe, size=size, fill_last_batch=False))
    for _ in range(3):
        assert sorted(joined(map(labels_of, loaders))) == LABELS
        for loader in loaders:
            assert loader._size == 5
            loader.reset()


def test_a_wrapper_in_the_manner_of_lightning(photos):
    class Wrapper(DALIClassificationIterator):
        def __len__(self):
            return math.ceil(self.size / (self._num_gpus * self.batch_size))

        def __next__(self):
            (step,) = super().__next__()
            return [step[name] for name in self.output_map]

    pipe = imagenet(photos, 0, 1, True, batch_size=4, num_threads=2, device_id=0)
    loader = Wrapper(pipe, reader_name="Reader", last_batch_policy=LastBatchPolicy.PARTIAL)
    assert len(list(itertools.islice(loader, 2))) == 2  # the sanity check before training
    for _ in range(2):
        steps = iter(loader)
        labels = torch.cat([next(steps)[1] for _ in range(len(loader))])
        assert sorted(labels.flatten().tolist()) == LABELS


def test_a_seed_fixes_the_images_whatever_the_threads(photos):
    def images(**settings):
        pipe = imagenet(photos, 0, 1, True, batch_size=4, **settings)
        return np.array([pipe.run()[0].as_array() for _ in range(4)])

    expected = images(seed=1, num_threads=1)
    assert np.array_equal(images(seed=1, num_threads=3, prefetch_queue_depth=4), expected)
    assert not np.array_equal(images(seed=2, num_threads=1), expected)


def test_one_warning_says_that_the_cpu_stands_in(photos):
    pipe = imagenet(photos, 0, 1, False, batch_size=2, device_id=0)
    with pytest.warns(UserWarning, match="run on the CPU") as caught:
        pipe.run(), pipe.run()
    assert len(caught) == 1 and "mixed" in pipe.explain()


class Rewinding:
    """Gives three batches, ends, and is then ready to start over."""

    step = 0

    def __iter__(self):
        self.step = 0
        return self

    def __next__(self):
        if self.step == 3:
            iter(self)
            raise StopIteration
        self.step += 1
        return np.full(2, self.step)


class Feeding(Pipeline):
    def __init__(self):
        super().__init__(2, 1, None)
        self.batches, self.input = Rewinding(), ops.ExternalSource()

    def define_graph(self):
        self.data = self.input()
        return self.data

    def iter_setup(self):
        self.feed_input(self.data, next(self.batches))


@pytest.mark.parametrize("size", [-1, 6])
@pytest.mark.parametrize(
    "make", [Feeding, lambda: pipeline_of(lambda: fn.external_source(Rewinding()), 2)]
)
def test_a_python_iterator_that_rewinds_itself(make, size):
    loader = DALIGenericIterator(make(), ["x"], size, last_batch_padded=True)
    for _ in range(3):
        assert epoch(loader) == [[1, 1], [2, 2], [3, 3]]
        loader.reset()
