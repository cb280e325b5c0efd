import itertools
import warnings
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_pipelines import epoch, joined, numbered, numbers, pipeline_of, run

from feedline import fn
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

FILL, DROP, PARTIAL = LastBatchPolicy

ORDERS = [
    {},
    {"stick_to_shard": True},
    {"random_shuffle": True},
    {"random_shuffle": True, "stick_to_shard": True},
    {"shuffle_after_epoch": True},
]


def examples(count):
    return settings(derandomize=True, deadline=None, max_examples=count)


@st.composite
def jobs(draw):
    """The arguments of `numbered` for each rank."""
    shards = draw(st.integers(1, 4))
    shared = {
        "count": draw(st.integers(shards, 30)),
        "batch_size": draw(st.integers(1, 7)),
        "num_shards": shards,
        "pad_last_batch": draw(st.booleans()),
        "depth": draw(st.integers(1, 4)),
        **draw(st.sampled_from(ORDERS)),
    }
    return [{**shared, "shard_id": i, "seed": draw(st.integers(0, 3))} for i in range(shards)]


def loader(pipelines, policy=PARTIAL, **options):
    options = options if "size" in options else {"reader_name": "reader", **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return DALIGenericIterator(pipelines, ["id"], last_batch_policy=policy, **options)


@examples(120)
@given(jobs(), st.sampled_from(LastBatchPolicy), st.booleans(), st.booleans())
def test_each_policy_keeps_its_promise(job, policy, auto_reset, by_size):
    count, batch_size, shards = job[0]["count"], job[0]["batch_size"], len(job)
    options = {"size": count // shards} if by_size else {}
    ranks = [loader(numbered(**rank), policy, auto_reset=auto_reset, **options) for rank in job]
    for _ in range(3):
        epochs = list(map(epoch, ranks))
        assert {len(each) for each in epochs} == {len(each) for each in ranks} == {len(ranks[0])}
        sizes, seen = set(map(len, joined(epochs))), Counter(joined(joined(epochs)))
        assert sizes <= (set(range(1, batch_size + 1)) if policy is PARTIAL else {batch_size})
        if policy is DROP:
            assert set(seen.values()) <= {1} and count - len(seen) < batch_size * shards
        else:
            assert set(seen) == set(range(count))
        if policy is PARTIAL:
            assert seen.total() - count == (-count % shards if batch_size == 1 else 0)


ACTIONS = st.sampled_from(["loop", "reset", "abandon", "to the length"]) | st.integers(0, 3)


@examples(60)
@given(jobs(), st.sampled_from(LastBatchPolicy), st.booleans(), st.lists(ACTIONS, max_size=5))
def test_every_loop_gets_the_epoch_of_a_steady_loader(job, policy, option, actions):
    steady = loader(numbered(**job[-1]), policy)
    expected = [epoch(steady) for _ in range(10)]
    pipeline = numbered(**{**job[-1], "num_threads": 3, "depth": 3})
    iterator = loader(pipeline, policy, auto_reset=option, prepare_first_batch=not option)
    number = 0
    for action in [*actions, "loop"]:
        if action == "reset":
            iterator.reset()
        elif isinstance(action, int):
            iterator.set_epoch(number := action)
        else:
            limit = {"loop": None, "abandon": 1}.get(action, len(iterator))
            assert epoch(itertools.islice(iterator, limit)) == expected[number][:limit]
            number += 1


@examples(60)
@given(jobs())
def test_run_gives_whole_epochs_end_to_end(job):
    count, batch_size, shards = job[0]["count"], job[0]["batch_size"], len(job)
    padded_length = -(-count // (shards * batch_size)) * batch_size
    for rank in job:
        pipeline, reference = numbered(**rank), loader(numbered(**{**rank, "batch_size": 30}))
        expected = []
        for _ in range(shards + 1):
            samples = joined(epoch(reference))
            padding = padded_length - len(samples) if rank["pad_last_batch"] else 0
            expected += samples + samples[-1:] * padding
        steps = len(expected) // batch_size
        assert joined(run(pipeline) for _ in range(steps)) == expected[: steps * batch_size]


@pytest.mark.parametrize("order", ORDERS[2:])
def test_shuffling_is_new_in_each_epoch(order):
    iterator = loader(numbered(50, 16, **order))
    assert len({tuple(joined(epoch(iterator))) for _ in range(4)}) == 4


@pytest.mark.parametrize(
    ("batch_size", "policy", "text"), [(1, PARTIAL, "repeats one sample"), (4, DROP, "is empty")]
)
def test_numbers_that_forbid_the_promise_give_a_warning(batch_size, policy, text):
    pipeline = numbered(5, batch_size, num_shards=2)
    with pytest.warns(UserWarning, match=text):
        DALIGenericIterator(pipeline, ["id"], reader_name="reader", last_batch_policy=policy)


def test_run_stops_where_every_epoch_is_empty():
    pipeline = numbered(3)
    assert epoch(loader(pipeline, DROP)) == []
    with pytest.raises(StopIteration):
        pipeline.run()


@pytest.mark.parametrize("after_the_iterator", [False, True])
def test_a_rank_that_looks_at_a_batch_stays_in_step(after_the_iterator):
    pipelines = [numbered(20, shard_id=i, num_shards=2, random_shuffle=True) for i in range(2)]
    if not after_the_iterator:
        pipelines[0].run()
    ranks = list(map(loader, pipelines))
    if after_the_iterator:
        pipelines[0].run()
    assert sorted(joined(joined(map(epoch, ranks)))) == list(range(20))


def test_a_second_iterator_on_a_pipeline_starts_the_next_epoch():
    steady, pipeline = loader(numbered(12, random_shuffle=True)), numbered(12, random_shuffle=True)
    assert numbers(next(loader(pipeline))[0]["id"]) == epoch(steady)[0]
    assert epoch(loader(pipeline)) == epoch(steady)


def test_next_stays_at_the_end_until_a_reset():
    iterator = loader(numbered(3))
    assert [next(iterator, None) is None for _ in range(3)] == [False, True, True]
    iterator.reset()
    assert numbers(iterator.next()[0]["id"]) == [0, 1, 2]


def test_a_size_of_the_users_own_cuts_the_endless_stream():
    iterator = loader(numbered(10), size=6)
    assert [joined(epoch(iterator)) for _ in range(2)] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 0, 1]]


@pytest.mark.parametrize("shard", [0, 1])
def test_a_reader_of_another_size_goes_on_unbroken_beside_unequal_shards(shard):
    def define():
        main = fn.readers.file(files=[__file__] * 7, shard_id=shard, num_shards=2, name="reader")
        return fn.readers.file(files=[__file__] * 99)[1], main[1]

    iterator = DALIGenericIterator(
        pipeline_of(define, 2), ["x", "y"], -1, "reader", last_batch_policy=LastBatchPolicy.PARTIAL
    )
    assert joined(joined(epoch(iterator) for _ in range(4))) == list(range(14))
