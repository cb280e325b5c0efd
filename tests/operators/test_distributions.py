import numpy as np
import pytest
from graph_runs import feed, noise, result, run

from feedline import fn, types

MANY = {"shape": [20_000]}


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (fn.random.coin_flip(probability=0.2, **MANY), {0: 0.8, 1: 0.2}),
        (fn.random.uniform(values=[1, 1, 5], **MANY), {1: 2 / 3, 5: 1 / 3}),
        (fn.random.uniform(range=[0, 2], dtype=types.INT32, **MANY), {0: 0.25, 1: 0.5, 2: 0.25}),
        (fn.random.uniform(range=[-1.6, 0.9], dtype=types.INT8, **MANY), {-1: 0.5, 0: 0.5}),
    ],
)
def test_shares_of_discrete_values(node, expected):
    drawn = result(node)
    values, counts = np.unique(drawn, return_counts=True)
    shares = dict(zip(values.tolist(), counts / drawn.size, strict=True))
    assert shares == pytest.approx(expected, abs=0.015)


def test_normal_moments():
    drawn = result(fn.random.normal(mean=3, stddev=2, **MANY))
    assert (drawn.mean(), drawn.std()) == pytest.approx((3, 2), abs=0.06)


def test_rounding_never_reaches_the_upper_end():
    assert result(fn.random.uniform(range=[0, 1], dtype=types.FLOAT16, **MANY)).max() < 1


def test_an_input_gives_its_shape_but_not_its_labels():
    (output,) = run(fn.random.normal(feed([noise(2, 0, 3)], "HWC")))
    assert (output.samples[0].shape, output.layout) == ((2, 0, 3), "")


def test_each_sample_has_its_own_shape_and_choices():
    node = fn.random.uniform(shape=feed([[1], [2]]), values=feed([[7.0], [8.0, 8.0]]))
    assert [each.tolist() for each in run(node, batch_size=2)[0].samples] == [[7], [8, 8]]
