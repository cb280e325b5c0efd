import numpy as np
import pytest
import torch
from small_pipelines import epoch, numbered, numbers, pipeline_of

from feedline import ArgumentError, PipelineError, fn
from feedline.plugin.pytorch import (
    DALIGenericIterator,
    DALIRaggedIterator,
    LastBatchPolicy,
    feed_ndarray,
)
from feedline.tensors import TensorListCPU


def ragged():
    return pipeline_of(lambda: fn.external_source(lambda: [np.arange(1, 2), np.arange(1, 4)]))


def test_kept_batches_are_never_overwritten():
    def define():
        return fn.external_source(lambda step: np.full((4, 20_000), step, np.int32)) + 1

    iterator = DALIGenericIterator(pipeline_of(define), ["x"], size=80)
    kept = [step["x"][1, 5:] for number, (step,) in enumerate(iterator) if number % 3 == 0]
    del iterator
    assert [each.unique().tolist() for each in kept] == [[x] for x in range(1, 21, 3)]


def test_writing_to_a_batch_changes_no_other():
    def define():
        same = fn.external_source([np.ones((4, 2))], cycle=True, no_copy=True)
        return same, same, np.ones(2, np.float32)

    for (step,) in DALIGenericIterator(pipeline_of(define), [*"abc"], size=20):
        assert [step[name].add_(1).unique().tolist() for name in "abc"] == [[2]] * 3


def test_ragged_outputs():
    def first(tag):
        return next(DALIRaggedIterator(ragged(), ["x"], output_types=[tag]))[0]["x"]

    assert [x.tolist() for x in first(DALIRaggedIterator.SPARSE_LIST_TAG)] == [[1], [1, 2, 3]]
    assert first(DALIRaggedIterator.SPARSE_COO_TAG).to_dense().tolist() == [[1, 0, 0], [1, 2, 3]]
    with pytest.raises(PipelineError, match=r"'x'.*DALIRaggedIterator"):
        first(DALIRaggedIterator.DENSE_TAG)


def test_feed_ndarray():
    batch = TensorListCPU(np.eye(2, dtype=np.float32))
    assert feed_ndarray(batch.as_tensor(), torch.empty(2, 2)).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="float64"):
        feed_ndarray(batch, torch.empty(2, 2, dtype=torch.float64))


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_pipeline_costs_all_of_them_that_step(failing):
    def pipeline(fails):
        def source(step):
            if fails and step == 1:
                raise KeyError(step)
            return np.array([step])

        return pipeline_of(lambda: fn.external_source(source), 1)

    iterator = DALIGenericIterator([pipeline(i == failing) for i in range(2)], ["x"], size=6)
    next(iterator)
    with pytest.raises(KeyError):
        next(iterator)
    assert [numbers(each["x"]) for each in next(iterator)] == [[2], [2]]
    assert next(iterator, None) is None


def test_a_subclass_may_use_plain_private_names():
    class Counting(DALIGenericIterator):
        def __init__(self, pipeline):
            super().__init__(pipeline, ["x"], last_batch_policy=LastBatchPolicy.PARTIAL)
            self._step = self._steps = self._epoch = self._ended = 7

        def __next__(self):
            return self._first_batch or super().__next__()

    assert epoch(Counting(numbered(6))) == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"pipelines": numbered}, "not a function; call it"),
        ({"pipelines": []}, "one or more"),
        ({"output_map": "x"}, "list of different names"),
        ({"output_map": ["x", "y"]}, "2 names for 1 outputs"),
        ({"reader_name": "Reader"}, "Did you mean 'reader'"),
        ({"reader_name": "reader", "size": 4}, "together"),
        ({"size": 0}, "at least 1"),
        ({"last_batch_policy": "DROP"}, "LastBatchPolicy"),
        ({"auto_reset": "often"}, "auto_reset"),
    ],
)
def test_mistakes_cite_the_users_line(arguments, reason):
    with pytest.raises(ArgumentError, match=reason) as caught:
        DALIGenericIterator(**{"pipelines": numbered(4), "output_map": ["x"], **arguments})
    assert __file__ in str(caught.value)


def test_what_an_iterator_cannot_do():
    iterator = DALIGenericIterator(numbered(4), ["x"])
    with pytest.raises(TypeError, match="reader_name"):
        len(iterator)
    with pytest.raises(ArgumentError, match="at least 0"):
        iterator.set_epoch(-1)
