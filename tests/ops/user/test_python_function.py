import itertools

import numpy as np
import pytest
import torch
from graph_runs import feed, next_outputs, pipeline_of, run
from torch.utils import dlpack

from feedline import ArgumentError, PipelineError, fn, ops, pipeline_def
from feedline.plugin.pytorch import TorchPythonFunction
from feedline.plugin.pytorch.fn import torch_python_function

ROWS = [np.int32([1, 2]), np.int32([3])]


def lists(*nodes):
    return [[x.tolist() for x in each.samples] for each in run(*nodes, batch_size=2)]


def test_outputs_and_layouts():
    def split(row):
        return row * 2, row[::-1]

    outputs = fn.python_function(feed(ROWS), function=split, num_outputs=2, output_layouts=["X"])
    assert lists(*outputs) == [[[2, 4], [6]], [[2, 1], [3]]]
    assert [each.layout for each in run(*outputs, batch_size=2)] == ["X", ""]


def test_the_function_can_change_its_input_and_reuse_its_result():
    source, buffer = feed(ROWS) + 0, np.zeros(1, np.int32)

    def meddle(row):
        row += 10
        buffer[:] = row[0]
        return buffer

    changed = ops.PythonFunction(meddle)(source)
    assert lists(changed, source) == [[[11], [13]], [[1, 2], [3]]]


def test_calls_come_in_order_on_any_number_of_threads():
    counter = itertools.count()
    slow = fn.resize(feed([np.zeros((300, 300, 3), np.uint8)] * 4, "HWC"), size=200)
    node = fn.python_function(slow, function=lambda _: np.array(next(counter)))
    pipeline = pipeline_of(node, batch_size=4, num_threads=4, prefetch_queue_depth=4)
    seen = [x.item() for _ in range(20) for x in next_outputs(pipeline)[0].samples]
    assert seen == list(range(80))


def test_a_function_with_no_outputs_is_still_called():
    seen = []

    @pipeline_def(batch_size=2, prefetch_queue_depth=1)
    def graph():
        rows = feed(ROWS)
        assert (
            fn.python_function(rows, function=lambda x: seen.append(len(x)), num_outputs=0) is None
        )
        return rows

    graph().run()
    assert seen == [2, 1]


def test_other_kinds_of_tensor():
    def through_capsules(capsule):
        return dlpack.to_dlpack(dlpack.from_dlpack(capsule) + 1)

    nodes = (
        fn.dl_tensor_python_function(feed(ROWS), function=lambda x: [*map(through_capsules, x)]),
        ops.DLTensorPythonFunction(through_capsules, 1, "cpu", True, False)(feed(ROWS)),
        torch_python_function(feed(ROWS), function=lambda batch: [x + 1 for x in batch]),
        TorchPythonFunction(lambda x: torch.add(x, 1), batch_processing=False)(feed(ROWS)),
    )
    assert lists(*nodes) == [[[2, 3], [4]]] * 4


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"function": lambda x: {}[len(x)]}, "KeyError"),
        ({"function": lambda x: next(iter(()))}, "StopIteration"),
        ({"function": lambda x: None}, "NoneType"),
        ({"function": lambda x: x, "num_outputs": 2}, "num_outputs"),
        ({"function": lambda x: x[:1], "batch_processing": True}, "1 samples for a batch of 2"),
        ({"function": lambda x: x.reshape([1] * (len(x) - 1) + [-1])}, "axes"),
        ({"function": lambda x: x, "output_layouts": "HW"}, "layout"),
    ],
)
def test_a_fault_in_the_function_cites_the_call(arguments, message):
    with pytest.raises(PipelineError, match=f"(?s){message}.*test_python_function.py"):
        run(fn.python_function(feed(ROWS), **arguments), batch_size=2)


def test_what_is_refused_before_running():
    with pytest.raises(ArgumentError, match="callable"):
        fn.python_function(function=3)
    with pytest.raises(PipelineError, match="Python callable"):
        pipeline_of(fn.python_function(function=lambda: 1)).serialize()
