"""A pipeline as the transform of a PyTorch dataset."""

import dataclasses
import gc
import multiprocessing
import types
import weakref
from collections import UserDict, namedtuple

import numpy as np
import pytest
import torch
from PIL import Image
from proxy_datasets import Pairs
from small_pipelines import joined, numbers, pipeline_of
from torch.utils.data import default_collate

from feedline import fn
from feedline._ir.errors import PipelineError
from feedline.plugin.pytorch.experimental import proxy

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def adding(batch_size=4, **settings):
    def define():
        a, b = fn.external_source(name="a"), fn.external_source(name="b", ndim=1)
        return a + b, a + fn.random.uniform(range=[0.0, 0.5])

    return proxy.DALIServer(pipeline_of(define, batch_size, seed=3, **settings), True)


def noise_of(steps):
    """Checks that each step's parts belong together."""
    noise = []
    for step in steps:
        total, (noisy, label) = step["sum"], step["rest"]
        assert numbers(total) == numbers(11 * label) and numbers(noisy.long()) == numbers(label)
        noise += numbers(noisy)
    return noise


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 3, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_workers_change_no_result_and_end_with_their_loader(options):
    def epochs(**options):
        with adding() as server:
            loader = proxy.DataLoader(server, Pairs(server.proxy, 18), 4, **options)
            assert len(loader) == len(iter(loader)) == 5
            return noise_of(loader), noise_of(loader)

    before = set(multiprocessing.active_children())
    first, second = epochs()
    assert list(map(int, first)) == list(range(18)) and first != second
    assert epochs(**options) == (first, second)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("workers", [0, 2])
def test_pytorchs_own_loader_gives_the_same_through_produce_data(workers):
    ours, theirs = adding(), adding()
    plain = torch.utils.data.DataLoader(Pairs(theirs.proxy, 10), 4, num_workers=workers)
    expected = noise_of(proxy.DataLoader(ours, Pairs(ours.proxy, 10), 4))
    assert noise_of(map(theirs.produce_data, plain)) == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raises", KeyError, "no such sample"),
        ("other rank", PipelineError, "axes"),
        ("other shape", PipelineError, "broadcast"),
        ("text", PipelineError, "'b' is a str"),
    ],
)
def test_an_error_comes_in_its_place_and_costs_no_other_batch(fault, error, message, workers):
    with adding() as server:
        dataset = Pairs(server.proxy, 16, {5: fault})
        steps = iter(proxy.DataLoader(server, dataset, 4, num_workers=workers))
        good = noise_of([next(steps)])
        with pytest.raises(error, match=message):
            next(steps)
        assert list(map(int, good + noise_of(steps))) == [0, 1, 2, 3, *range(8, 16)]


def test_abandoned_and_interleaved_loops_keep_their_own_batches_and_leak_nothing():
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        with adding(prefetch_queue_depth=3) as server:
            loader = proxy.DataLoader(server, Pairs(server.proxy, 30), 4, num_workers=2)
            for _ in range(3):
                next(iter(loader))
            both = joined(zip(loader, loader, strict=True))
            assert len(noise_of(both)) == 60
            next(iter(loader))
        assert not server._runs and server._pipeline.empty()
        assert set(multiprocessing.active_children()) <= before
        alive = weakref.ref(server._pipeline)
        del server, loader
        assert alive() is None
    finally:
        gc.enable()


def test_references_are_found_in_any_structure_and_run_once():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        value: object

    server, other = adding(), adding()
    total, noisy = default_collate([server.proxy(a=[x], b=[1]) for x in range(3)])
    foreign = default_collate([other.proxy(a=[5], b=[5])[0]])
    nested = types.SimpleNamespace(
        pair=namedtuple("Pair", "x y")(Frozen(total), "text"), table=UserDict(x=[(total,)])
    )
    result = server.produce_data([nested, foreign])
    assert numbers(result[0].pair.x.value) == numbers(result[0].table["x"][0][0]) == [1, 2, 3]
    assert nested.pair.x.value is total and result[1] is foreign
    assert numbers(other.produce_data(foreign)) == [10]
    assert torch.equal(server.produce_data(noisy), server.produce_data(noisy))
    assert server._pipeline.stats()["batches"] == 1


def test_two_views_of_each_image_in_batches_larger_than_the_pipelines():
    def define():
        images = fn.external_source(name="images", layout="HWC")
        return fn.random_resized_crop(images, size=[4, 4])

    server = proxy.DALIServer(pipeline_of(define, 2, seed=0))
    pixels = np.random.default_rng(0).integers(0, 256, (5, 20, 20, 3), np.uint8)
    pixels[..., 0] = np.arange(5).reshape(5, 1, 1)
    views = [[server.proxy(x), server.proxy(images=x)] for x in map(Image.fromarray, pixels)]
    first, second = server.produce_data(default_collate(views))
    assert first.shape == (5, 4, 4, 3) and not torch.equal(first, second)
    assert numbers(first[:, 0, 0, 0]) == numbers(second[:, 0, 0, 0]) == list(range(5))


def test_samples_that_are_not_collated_may_differ_in_shape():
    server = adding()
    samples = [server.proxy(a=np.ones(n), b=[n])[0] for n in (1, 2, 3, 1, 2, 3)]
    (step,) = proxy.DataLoader(server, samples[:3], 3, collate_fn=list)
    assert [x.tolist() for x in step] == [[2], [3, 3], [4, 4, 4]]
    with pytest.raises(PipelineError, match=r"shapes \(1,\) and \(2,\).*collate_fn"):
        server.produce_data(default_collate(samples[3:]))


def closed():
    (server := adding())._pipeline.close()
    return server


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: adding().proxy(1, 2), r"takes the inputs \['a', 'b'\] by name"),
        (lambda: adding().proxy(a=1, c=2), r"but got .*\['a', 'c'\]"),
        (lambda: default_collate(adding().proxy(a=1, b=2)), "same output"),
        (lambda: proxy.DALIServer(pipeline_of(fn.random.uniform)), "needs an input"),
        (lambda: proxy.DALIServer(adding), "needs a Pipeline"),
        (lambda: proxy.DataLoader([1], 4), "DALIServer first"),
        (lambda: iter(proxy.DataLoader(closed(), [1])), "closed"),
    ],
)
def test_a_mistake_is_named(misuse, message):
    with pytest.raises(PipelineError, match=message):
        misuse()
