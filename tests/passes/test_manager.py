from dataclasses import replace

import numpy as np
import pytest
from graph_passes import analysed, counts
from graph_runs import feed, noise, result

from feedline import fn
from feedline._ir.errors import PipelineError
from feedline._passes.manager import run_passes, transform


def drop_first_node(graph):
    return replace(graph, nodes=graph.nodes[1:])


def swap_outputs(graph):
    return replace(graph, outputs=graph.outputs[::-1])


@pytest.mark.parametrize("faulty", [drop_first_node, swap_outputs])
def test_the_pass_that_breaks_the_graph_is_named(faulty):
    with pytest.raises(PipelineError, match=faulty.__name__):
        run_passes(analysed(fn.random.uniform(), fn.random.coin_flip()), [faulty])


def test_without_optimization_only_copies_are_added():
    graph = transform(analysed(fn.flip(feed([noise(2, 2, 3)]))), optimize=False)
    assert set(counts(graph)) == {"external_source", "flip", "make_contiguous"}


def test_depth_costs_no_recursion():
    pixels = noise(2, 3, 1)
    image = feed([pixels], "HWC")
    for _ in range(1001):
        image = fn.flip(image)
    np.testing.assert_array_equal(result(image), pixels[:, ::-1])
