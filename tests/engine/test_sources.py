import itertools
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_pipelines import LONG_WAIT, epoch, joined, numbers, pipeline_of, run

from feedline import ArgumentError, PipelineError, fn, types
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

BATCHES = [np.array([0, 1]), np.array([2, 3]), np.array([4, 5])]


def from_source(source=None, depth=2, **arguments):
    return pipeline_of(
        lambda: fn.external_source(source, name="x", **arguments), 2, prefetch_queue_depth=depth
    )


def to_the_end(pipeline):
    return joined(iter(lambda: run(pipeline), None))


def generate():
    yield from BATCHES


def by_step(step):
    return next(iter(BATCHES[step:]))


def by_sample(info):
    return np.int64(next(iter(range(info.idx_in_epoch, 6))))


RESTARTING = [
    {"source": BATCHES, "cycle": "raise"},
    {"source": generate, "cycle": "raise"},
    {"source": np.arange(6), "cycle": "raise", "batch": False},
    {"source": by_step},
    {"source": lambda info: by_step(info.iteration), "batch_info": True},
    {"source": by_sample, "batch": False},
]


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("arguments", RESTARTING)
def test_reset_starts_a_finished_source_again(arguments, depth):
    pipeline = from_source(depth=depth, **arguments)
    for _ in range(2):
        assert run(pipeline) == [0, 1]
        pipeline.reset()  # which does nothing before the end
        assert (to_the_end(pipeline), to_the_end(pipeline)) == ([2, 3, 4, 5], [])
        pipeline.reset()


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("arguments", RESTARTING)
def test_a_source_longer_than_size_cuts_no_epoch_short(arguments, depth):
    iterator = DALIGenericIterator(from_source(depth=depth, **arguments), ["x"], size=4)
    epochs = [joined(epoch(iterator)) for _ in range(4)]
    assert epochs == [[0, 1, 2, 3], [4, 5, 0, 1], [2, 3, 4, 5], [0, 1, 2, 3]]


@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize("count", [5, 6, 9])
def test_what_size_leaves_of_a_source_is_resumed_exactly(policy, count):
    def source(info):
        return np.int64(100 * info.epoch_idx + next(iter(range(info.idx_in_epoch, count))))

    def steps(state=None):
        pipeline = from_source(source, batch=False)
        iterator = DALIGenericIterator(pipeline, ["x"], size=4, last_batch_policy=policy)
        if state:
            iterator.load_state_dict(state)
        while True:
            yield from ((numbers(each["x"]), iterator.state_dict()) for (each,) in iterator)

    batches, states = zip(*itertools.islice(steps(), 10), strict=True)
    if count == 5:
        assert joined(batches) == [100 * each + x for each in range(5) for x in range(4)]
    for taken, state in enumerate(states, 1):
        assert tuple(x for x, _ in itertools.islice(steps(state), 10 - taken)) == batches[taken:]


@pytest.mark.parametrize("given", [np.int32([[1], [2]]), (np.int32([1]), np.int32([2]), "a name")])
def test_outputs_are_the_first_parts_of_what_a_source_gives(given):
    def source(info):
        info.idx_in_epoch += 1
        return given

    pipeline = pipeline_of(lambda: fn.external_source(source, 2, batch=False), 1)
    assert [each.as_array().tolist() for each in pipeline.run()] == [[[1]], [[2]]]


def test_scheduled_batches_can_be_drained():
    pipeline = from_source(BATCHES, cycle="quiet")
    pipeline.schedule_run()
    assert [(numbers(pipeline.outputs()[0]), pipeline.empty()) for _ in range(2)] == [
        ([0, 1], False),
        ([2, 3], True),
    ]


@pytest.mark.parametrize("size", [-1, 6])
@pytest.mark.parametrize("arguments", RESTARTING)
def test_a_loop_after_an_abandoned_one_is_whole(arguments, size):
    iterator = DALIGenericIterator(from_source(**arguments), ["x"], size)
    for limit in (1, None, 3, 2, None, None):
        assert epoch(itertools.islice(iterator, limit)) == [[0, 1], [2, 3], [4, 5]][:limit]


@pytest.mark.parametrize(
    "arguments",
    [
        *RESTARTING,
        {"source": BATCHES, "cycle": "quiet"},
        {"source": range(5), "cycle": "quiet", "batch": False},
        {"source": range(5), "cycle": "raise", "batch": False},
    ],
)
def test_what_drop_leaves_out_does_not_open_the_next_epoch(arguments):
    pipeline = from_source(**arguments)
    iterator = DALIGenericIterator(pipeline, ["x"], 5, last_batch_policy=LastBatchPolicy.DROP)
    assert [epoch(iterator) for _ in range(3)] == [[[0, 1], [2, 3]]] * 3


def test_a_source_that_cannot_restart_loses_nothing_to_abandoned_loops():
    iterator = DALIGenericIterator(from_source(itertools.count(), batch=False), ["x"])
    assert joined(joined(epoch(itertools.islice(iterator, 2)) for _ in range(3))) == [*range(12)]


def test_set_epoch_reaches_the_source():
    pipeline = from_source(lambda info: np.int64(info.epoch_idx), batch=False)
    iterator = DALIGenericIterator(pipeline, ["x"])
    iterator.set_epoch(7)
    assert numbers(next(iterator)[0]["x"]) == [7, 7]


@pytest.mark.parametrize(("policy", "tail"), [("PARTIAL", [[2]]), ("FILL", [[2, 2]]), ("DROP", [])])
def test_the_tail_of_a_source_of_samples(policy, tail):
    pipeline = from_source(range(3), batch=False, cycle="raise")
    iterator = DALIGenericIterator(pipeline, ["x"], last_batch_policy=LastBatchPolicy[policy])
    assert [epoch(iterator), epoch(iterator)] == [[[0, 1], *tail]] * 2


def test_run_warns_of_a_tail_that_it_leaves_out():
    with pytest.warns(UserWarning, match="last 1 samples"):
        assert to_the_end(from_source(range(3), batch=False)) == [0, 1]


@pytest.mark.parametrize("batch", [True, False])
def test_a_source_may_reuse_its_array(batch):
    def overwrite():
        array = np.zeros(2 if batch else 1, int)
        for start in range(0, 6, len(array)):
            array[:] = range(start, start + len(array))
            yield array

    assert to_the_end(from_source(overwrite, 4, batch=batch)) == [*range(6)]


def test_an_error_costs_one_batch_and_sources_stay_in_step():
    def fail_at_two(number):
        if number == 2:
            raise KeyError("no such sample")
        return number

    def define():
        sources = map(fail_at_two, range(6)), range(6)
        return [fn.external_source(each, batch=False) for each in sources]

    pipeline = pipeline_of(define, 2)
    assert run(pipeline) == [0, 1]
    with pytest.raises(KeyError) as caught:
        pipeline.run()
    assert "in fail_at_two" in "".join(traceback.format_exception(caught.value))
    assert list(map(numbers, pipeline.run())) == [[4, 5], [4, 5]]


@pytest.mark.parametrize(
    ("data", "arguments", "reason"),
    [
        (np.zeros(3), {}, "got 3 samples"),
        (np.zeros(2), {"dtype": types.UINT8}, "uint8"),
        (np.zeros((2, 2)), {"layout": "HWC"}, "labels"),
        ([object(), object()], {}, "numbers"),
        (np.zeros(2), {"num_outputs": 2}, "tuple of 2"),
    ],
)
def test_bad_data_cites_the_node(data, arguments, reason):
    with pytest.raises(PipelineError, match=reason) as caught:
        from_source([data], **arguments).run()
    assert __file__ in str(caught.value)


def test_fed_batches_come_in_order():
    pipeline = from_source()
    with pytest.raises(PipelineError, match="feed_input"):
        pipeline.run()
    for batch in BATCHES:
        pipeline.feed_input("x", batch)
    assert joined(run(pipeline) for _ in BATCHES) == [*range(6)]
    assert numbers(pipeline.run(x=np.array([9]))[0]) == [9]
    with pytest.raises(ArgumentError, match="no external source"):
        pipeline.feed_input("y", BATCHES[0])


def test_a_step_that_lacks_data_is_not_counted():
    pipeline = from_source()
    iterator = DALIGenericIterator(pipeline, ["x"], size=2)
    with pytest.raises(PipelineError, match="feed_input"):
        next(iterator)
    pipeline.feed_input("x", BATCHES[1])
    assert numbers(next(iterator)[0]["x"]) == [2, 3]


def test_repeat_last_never_runs_ahead_of_new_data():
    pipeline = from_source(repeat_last=True)
    for batch in BATCHES:
        pipeline.feed_input("x", batch)
        assert run(pipeline) == run(pipeline) == batch.tolist()


def test_a_blocking_source_waits_for_another_thread():
    with from_source(blocking=True) as pipeline, ThreadPoolExecutor(1) as consumer:
        results = consumer.submit(lambda: joined(run(pipeline) for _ in BATCHES))
        for batch in BATCHES:
            pipeline.feed_input("x", batch)
        assert results.result(LONG_WAIT) == [*range(6)]
