"""Text and objects, from their sources to the user."""

import numpy as np
import pytest
import torch
from graph_runs import REFERENCE, pipeline_of
from PIL import Image

from feedline import PipelineError, fn, pipeline_def, types
from feedline._storage.batch import sample_array
from feedline.plugin.pytorch.fn import torch_python_function

TEXTS = ["a cät", "", "<b>\0"]
OBJECTS = [{"a": [1, 2.5]}, {}, {"é": None}]


def first(*outputs, **settings):
    with pipeline_of(*outputs, batch_size=3, **settings) as pipeline:
        return [list(batch) for batch in pipeline.run()]


def given(values, **arguments):
    return fn.external_source(lambda: values, **arguments)


@pytest.mark.parametrize("values", [TEXTS, OBJECTS, ["ab", "cd", "ef"], [""] * 3])
def test_users_get_the_values(values):
    (batch,) = pipeline_of(given(values), batch_size=3).run()
    assert [batch.at(x) for x in range(3)] == [batch[x] for x in range(3)] == values
    assert list(batch) == batch.as_array().tolist() == values


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("values", [TEXTS, np.array(["a", "bé", ""]), [{"n": np.int64(1)}] * 3])
def test_sources_of_batches_and_of_samples(values, parallel):
    batches = fn.external_source(lambda _: values, parallel=parallel)
    samples = fn.external_source(lambda x: values[x.idx_in_batch], batch=False, parallel=parallel)
    assert first(batches, samples) == [list(values)] * 2


def test_bytes_are_uint8_and_outputs_can_be_fed_again():
    pipeline = pipeline_of(fn.external_source(name="x"), batch_size=3)
    (batch,) = pipeline.run(x=[b"ab", b"", b"\0"])
    assert batch.dtype is types.UINT8
    assert [batch.at(x).tolist() for x in range(3)] == [[97, 98], [], [0]]
    assert list(pipeline.run(x=pipeline.run(x=TEXTS)[0])[0]) == TEXTS


@pytest.mark.parametrize("settings", [{}, REFERENCE])
@pytest.mark.parametrize("dtype", [None, types.STRING])
def test_what_hands_text_on(settings, dtype):
    text = given(TEXTS, dtype=dtype)
    as_bytes = fn.reinterpret(text, dtype=types.UINT8)
    copy, turned, again, sizes = first(
        fn.copy(fn.copy(text)),
        fn.permute_batch(text, indices=[2, 1, 0]),
        fn.reinterpret(as_bytes, dtype=types.STRING),
        fn.shapes(text),
        **settings,
    )
    assert copy == again == turned[::-1] == TEXTS
    assert [np.array(x).tolist() for x in sizes] == [[6], [0], [4]]


def test_branches():
    @pipeline_def(batch_size=3, enable_conditionals=True)
    def define():
        text, other = given(TEXTS), given(["x", "y", "z"])
        return text if given(np.array([True, False, True])) else fn.copy(other)

    assert list(define().run()[0]) == [TEXTS[0], "y", TEXTS[2]]


def test_python_functions_take_and_give_values():
    text, objects = given(TEXTS), given(OBJECTS)
    both = fn.python_function(text, objects, function=lambda x, y: {"text": x, **y})
    upper = torch_python_function(text, function=lambda texts: [x.upper() for x in texts])
    encoded = fn.python_function(text, function=str.encode)
    both, upper, encoded = first(both, upper, encoded)
    assert both == [{"text": x, **y} for x, y in zip(TEXTS, OBJECTS, strict=True)]
    assert upper == [x.upper() for x in TEXTS]
    assert [np.array(x).tobytes().decode() for x in encoded] == TEXTS


def test_a_path_may_be_text(tmp_path):
    (tmp_path / "é").write_bytes(b"12")
    (contents,) = first(fn.io.file.read(given([str(tmp_path / "é")] * 3)))
    assert np.array(contents[2]).tobytes() == b"12"


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: x[:1],
        lambda x: fn.cast(fn.copy(x), dtype=types.FLOAT),
        lambda x: fn.pad(x),
        lambda x: fn.decoders.image(x),
        lambda x: fn.random.normal(mean=x),
    ],
)
def test_other_operators_refuse_them(use):
    with pytest.raises(PipelineError, match="takes no text"):
        pipeline_of(use(given(TEXTS, dtype=types.STRING)), batch_size=3).build()
    with pytest.raises(PipelineError, match="takes no objects"):
        first(use(given(OBJECTS)))


def test_mistakes():
    with pytest.raises(ValueError, match="'dtype' can't be STRING"):
        fn.cast(given(TEXTS), dtype=types.STRING)
    with pytest.raises(PipelineError, match="sample 1 is python_object"):
        first(given(["a", {}, "b"]))
    with pytest.raises(PipelineError, match="can't hold a ndarray"):
        first(given([{"image": np.zeros(2)}] * 3))
    with pytest.raises(ValueError, match="sample 0: the sample is not JSON"):
        first(fn.reinterpret(given(TEXTS), dtype=types.PYTHON_OBJECT))


@pytest.mark.parametrize(
    ("value", "dtype", "shape"),
    [
        (3, "i8", ()),
        ([[1.5]], "f8", (1, 1)),
        (torch.zeros(2), "f4", (2,)),
        (Image.new("RGB", (3, 2)), "u1", (2, 3, 3)),
        (b"ab", "u1", (2,)),
        ("é", "S1", (2,)),
        (np.str_("a"), "S1", (1,)),
        (None, "V1", (4,)),
        (["a"], "V1", (5,)),
        ([[1], []], "V1", (9,)),
    ],
)
def test_a_python_value_as_a_sample(value, dtype, shape):
    array = sample_array(value)
    assert (array.dtype, array.shape) == (np.dtype(dtype), shape)


def test_notebooks_show_text_escaped():
    page = pipeline_of(given(TEXTS), batch_size=3).run()[0]._repr_html_()
    assert "a cät" in page
    assert "&lt;b&gt;\\x00" in page
