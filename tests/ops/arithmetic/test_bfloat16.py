"""BFLOAT16 as a `dtype`, against PyTorch's rounding."""

import numpy as np
import pytest
import torch
from graph_runs import REFERENCE, feed, noise, pipeline_of, run
from PIL import Image

from feedline import Pipeline, PipelineError, fn, types
from feedline.plugin.pytorch import DALIGenericIterator, to_torch_type

BOTH = pytest.mark.parametrize("settings", [{}, REFERENCE], ids=["kernel", "plain"])


def floats():
    """Every upper half, with lower halves at a tie, beside it and anywhere."""
    upper = np.arange(1 << 16, dtype=np.uint32)[:, np.newaxis] << 16
    lower = [
        0,
        1,
        0x7FFF,
        0x8000,
        0x8001,
        0xFFFF,
        *np.random.default_rng(0).integers(0, 1 << 16, 2),
    ]
    return (upper | np.array(lower, np.uint32)).view(np.float32)


def tensors(*outputs, **settings):
    names = list(map(str, range(len(outputs))))
    return list(next(DALIGenericIterator(pipeline_of(*outputs, **settings), names))[0].values())


def assert_rounded(found, exact):
    expected = exact.to(torch.bfloat16)
    assert found.dtype is torch.bfloat16 is to_torch_type[types.BFLOAT16]
    assert torch.equal(found.isnan(), expected.isnan())
    assert torch.equal(*(x[~x.isnan()].view(torch.int16) for x in (found, expected)))


@BOTH
def test_rounding_is_pytorchs(settings):
    data = feed([floats()])
    assert_rounded(*tensors(fn.cast(data, dtype=types.BFLOAT16), data, **settings))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, dtype: fn.crop_mirror_normalize(x, mean=[120], std=[57], dtype=dtype),
        lambda x, dtype: fn.normalize(x, dtype=dtype),
        lambda x, dtype: fn.resize(x, size=[9, 7], dtype=dtype),
        lambda x, dtype: fn.reductions.mean(x, dtype=dtype),
        lambda x, dtype: fn.random.normal(shape=[5], seed=1, dtype=dtype),
        lambda x, dtype: types.Constant([0.1, 3], dtype),
    ],
)
def test_any_operator_that_gives_float(make):
    image = feed([noise(12, 10, 3)], "HWC")
    assert_rounded(*tensors(make(image, types.BFLOAT16), make(image, types.FLOAT)))


def test_the_training_recipe_over_many_batches_and_serialized(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(4):
        Image.fromarray(noise(90, 80, 3, seed=number)).save(tmp_path / "a" / f"{number}.jpg")

    def recipe(dtype):
        images = fn.resize(fn.decoders.image(fn.readers.file(file_root=tmp_path)[0]), size=[64, 64])
        images = fn.crop_mirror_normalize(
            images, mirror=fn.random.coin_flip(), dtype=dtype, std=[7]
        )
        pipeline = Pipeline.deserialize(pipeline_of(images, batch_size=2).serialize())
        return DALIGenericIterator(pipeline, ["x"])

    narrow, exact = recipe(types.BFLOAT16), recipe(types.FLOAT)
    for _ in range(30):
        assert_rounded(next(narrow)[0]["x"], next(exact)[0]["x"])


@BOTH
@pytest.mark.parametrize("parallel", [False, True])
def test_sources_give_it_and_cast_takes_it(settings, parallel):
    given = torch.linspace(-300, 300, 20_000).reshape(1, -1).to(torch.bfloat16)
    data = fn.external_source(lambda _: given, parallel=parallel)
    casts = [fn.cast(data, dtype=each) for each in (types.FLOAT, types.FLOAT64, types.UINT8)]
    same, single, double, levels = tensors(data, *casts, **settings)
    assert torch.equal(same, given)
    assert torch.equal(single, given.float())
    assert torch.equal(double, given.double())
    assert torch.equal(levels, (given.float() + 0.5).clamp(0, 255).to(torch.uint8))


def test_numpy_and_notebooks_get_it():
    image = fn.cast(feed([noise(12, 10, 3)], "HWC"), dtype=types.BFLOAT16)
    (batch,) = pipeline_of(image).run()
    assert np.array(batch[0]).dtype.name == batch.as_array().dtype.name == "bfloat16"
    assert "<img" in batch._repr_html_()


def test_it_is_not_computed_with_or_exported(tmp_path):
    data = fn.cast(feed([noise(4)], typed=True), dtype=types.BFLOAT16)
    with pytest.raises(PipelineError, match="takes no bfloat16"):
        run(data * 2)
    with pytest.raises(ValueError, match="BFLOAT16"):
        pipeline_of(data).export_onnx(tmp_path / "model.onnx")
