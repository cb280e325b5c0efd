import numpy as np
from graph_passes import analysed
from graph_runs import REFERENCE, feed, noise, run

from feedline import fn


def seeds(*nodes, seed=1):
    graph = analysed(*nodes, seed=seed)
    return [node.attributes["seed"] for node in graph.nodes if "seed" in node.attributes]


def test_each_operator_and_each_pipeline_seed_has_its_own():
    nodes = fn.random.uniform(), fn.random.uniform()
    assert len({*seeds(*nodes, seed=1), *seeds(*nodes, seed=2)}) == 4


def test_a_given_seed_stays():
    assert seeds(fn.random.uniform(seed=0)) == [0]


def test_a_list_of_inputs_shares_one_seed():
    first, second = seeds(*fn.random_resized_crop([feed([noise(9, 9, 3)]) for _ in "ab"], size=4))
    assert first == second


def test_passes_change_no_draw():
    image = feed([noise(30, 30, 3)] * 4, "HWC")
    position = fn.random.uniform(range=[0, 1])
    window = fn.crop(image, crop=[5, 5], crop_pos_x=position)
    nodes = fn.flip(window, horizontal=fn.random.coin_flip()), fn.random.normal(window) + 1
    expected = run(*nodes, batch_size=4, **REFERENCE)
    for got, wanted in zip(run(*nodes, batch_size=4), expected, strict=True):
        np.testing.assert_array_equal(got.samples, wanted.samples)
