import numpy as np
import pytest
import torch
from small_pipelines import epoch, joined, numbered, pipeline_of, run

from feedline import BatchByLength, PipelineError, fn
from feedline.plugin.pytorch import DALIGenericIterator

LENGTHS = np.random.default_rng(0).lognormal(1.5, 0.7, 2003).clip(0.2, 30)


def loader(sampler, shard=0, shards=1, count=2003, batch_size=64, **settings):
    def define():
        order = {"batch_sampler": sampler, "shard_id": shard, "num_shards": shards}
        return fn.readers.python(dataset=range(count), **order)

    return DALIGenericIterator(pipeline_of(define, batch_size, **settings), ["n"])


def test_the_batches_are_the_samplers_also_without_an_iterator():
    batches = [[3], [0, 1, 2], [4, 4]]
    iterator = loader(batches, count=5)
    assert len(iterator) == 3 and epoch(iterator) == epoch(iterator) == batches
    pipeline = numbered(5, batch_sampler=batches)
    assert [run(pipeline) for _ in range(4)] == [*batches, [3]]


def test_shards_take_equal_steps_and_lose_no_sample():
    ranks = [epoch(loader([[0, 1], [2], [3, 4, 5], [6]], x, 3, 7)) for x in range(3)]
    assert list(map(len, ranks)) == [2, 2, 2] and sorted(joined(joined(ranks))) == list(range(7))


def test_pytorchs_batch_sampler_agrees_across_ranks():
    sampler = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(range(50)), 4, False)
    ranks = [loader(sampler, x, 2, 50) for x in range(2)]
    epochs = [joined(joined(map(epoch, ranks))) for _ in range(2)]
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1]) == list(range(50))


@pytest.mark.parametrize("shards", [1, 4])
def test_batches_by_length_keep_the_budget_with_like_padding_on_all_ranks(shards):
    ranks = [loader(BatchByLength(120, LENGTHS), x, shards) for x in range(shards)]
    first, second = ([epoch(each) for each in ranks] for _ in range(2))
    assert {len(each) for each in first + second} == {len(ranks[0])}
    assert sorted(joined(joined(first))) == sorted(joined(joined(second))) == list(range(2003))
    assert len({*map(frozenset, joined(first))} & {*map(frozenset, joined(second))}) < 20
    padded = np.array([[len(x) * LENGTHS[x].max() for x in each] for each in first])
    assert padded.max() <= 120 and max(map(len, joined(first))) <= 64
    assert LENGTHS.sum() > 0.9 * padded.sum() and padded.mean() > 0.9 * padded.max(0).mean()


@pytest.mark.parametrize("seed", range(40))
def test_any_small_dataset_is_covered_within_the_budget(seed):
    draw = np.random.default_rng(seed).integers
    shards, most = int(draw(1, 5)), int(draw(1, 6))
    lengths = draw(0, 11, draw(shards, 25))
    sampler = BatchByLength(10, lengths)
    batches = joined(epoch(loader(sampler, x, shards, len(lengths), most)) for x in range(shards))
    assert set(joined(batches)) == set(range(len(lengths)))
    assert len(joined(batches)) < len(lengths) + shards and len(batches) % shards == 0
    assert all(len(x) <= most and len(x) * lengths[x].max() <= 10 for x in batches)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_resume_is_exact(shards):
    sampler = BatchByLength(120, LENGTHS)
    epoch(first := loader(sampler, shards - 1, shards))
    between, steps = first.checkpoints()[0], iter(first)
    for _ in range(9):
        next(steps)
    midway = first.checkpoints()[0]
    second = loader(sampler, shards - 1, shards, checkpoint=midway)
    assert [epoch(second), epoch(second)] == [epoch(steps), epoch(first)]
    others = [epoch(loader(sampler, x, 3, checkpoint=between)) for x in range(3)]
    assert sorted(joined(joined(others))) == list(range(2003))
    with pytest.raises(PipelineError, match="mid-epoch"):
        loader(sampler, 0, 3, checkpoint=midway)


def test_a_bad_samples_stand_in_is_of_its_own_batch():
    files = [__file__, "missing", *[__file__] * 20]
    pipeline = pipeline_of(
        lambda: fn.readers.file(files=files, batch_sampler=[[0, 1], range(2, 6)])[1],
        on_error="replace",
    )
    assert run(pipeline) == [0, 0]


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        ([[0, 1, 2, 3, 4]], "gave 5 samples, but the pipeline's 'batch_size' is 4"),
        ([[0], []], "one or more whole numbers"),
        ([0, 1], "one or more whole numbers"),
        ([[5]], "gave 5, but there are 5 samples"),
        ([], "has no batches"),
        (iter([[0]]), "with a length"),
        (BatchByLength(3, [1, 2]), "2 lengths for 5 samples"),
        (BatchByLength(3, [1, 2, 3, 4, 1]), "item 3.* has the length 4"),
        (BatchByLength(3), "knows no lengths"),
    ],
)
def test_a_mistaken_sampler_is_refused(sampler, cause):
    with pytest.raises(PipelineError, match=cause):
        epoch(loader(sampler, count=5, batch_size=4))
