import numpy as np
import pytest
from gpu_runs import assert_equal_outputs, assert_kernels_agree, host_outputs, interpreted
from graph_runs import feed, noise, pipeline_of

from feedline import PipelineError, fn, pipeline_def, types


def ragged(dtype=np.uint8):
    return feed([noise(n, 1, 4, dtype=dtype, seed=n) for n in (3, 0, 5)], "HWC").gpu()


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64])
def test_copies_keep_every_bit(dtype):
    data = ragged(dtype)
    assert_kernels_agree(data, data, fn.copy(data), batch_size=3)


def test_views_change_only_the_description():
    data = ragged()
    views = fn.reshape(data, shape=[-1, 2]), fn.squeeze(data, axes=1), fn.expand_dims(data, axes=0)
    assert_kernels_agree(*views, fn.reinterpret(data, dtype=types.INT32), batch_size=3)


def test_a_view_of_the_wrong_size_is_refused():
    with pytest.raises(PipelineError, match="reshape"):
        assert_kernels_agree(fn.reshape(ragged(), shape=[7]), batch_size=3)


@pytest.mark.parametrize("choices", [[1, 0, 1], [0, 0, 0], [1, 1, 1]])
def test_branches_on_the_gpu(choices):
    @pipeline_def(batch_size=3, num_threads=2, enable_conditionals=True)
    def graph():
        data = feed([noise(n, seed=n) for n in (4, 3 + choices[1], 8)]).gpu()
        if feed(choices).gpu():
            data = fn.reinterpret(fn.reinterpret(data, dtype=types.INT32), dtype=types.UINT8)
        else:
            data = types.Constant(np.uint8([1, 2]))
        return data

    with pytest.warns(UserWarning, match="interpreter uses no GPU"):
        expected = host_outputs(graph(backend="interpreter"))
    assert_equal_outputs(host_outputs(graph()), expected)


def test_an_operator_without_a_kernel_runs_between_copies():
    data = fn.copy(feed([noise(5, 4, 3)], "HWC").gpu())
    nodes = fn.equalize(data), data.shape(), fn.random.normal(data)
    pipeline = pipeline_of(*nodes)
    assert_equal_outputs(host_outputs(pipeline), interpreted(*nodes))
    lines = pipeline.explain().splitlines()
    assert sum("download(" in line for line in lines) == 1
    assert any("equalize" in line and "no GPU kernel" in line for line in lines)
