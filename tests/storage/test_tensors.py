import ctypes

import numpy as np
import pytest
import torch

from feedline import types
from feedline.tensors import TensorCPU, TensorListCPU, TensorListGPU


@pytest.mark.parametrize("kind", [TensorCPU, TensorListCPU])
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, torch.from_dlpack])
def test_memory_is_shared_both_ways(kind, export):
    given = torch.zeros(2, 3)
    exported = export(kind(given))
    given[0, 1] = 4
    assert exported[0, 1] == 4
    if export is not np.from_dlpack:  # whose results are read-only in NumPy 2.0
        exported[1, 2] = 5
        assert given.tolist() == [[0, 4, 0], [0, 0, 5]]


@pytest.mark.parametrize(
    "given",
    [np.arange(6).reshape(3, 2).T, np.arange(3, dtype=">u2"), torch.ones(2, requires_grad=True)],
)
def test_any_array_becomes_dense_and_native(given):
    array = np.asarray(TensorCPU(given))
    assert array.flags.c_contiguous and array.dtype.isnative
    assert array.tolist() == given.tolist()


def test_a_ragged_batch():
    batch = TensorListCPU([np.ones((1, 2), np.uint8), np.full((2, 2), 2, np.uint8)], "HW")
    assert (batch.shape(), batch.dtype, batch[-1].layout()) == ([(1, 2), (2, 2)], types.UINT8, "HW")
    assert not batch.is_dense_tensor() and not isinstance(batch, TensorListGPU)
    target = np.zeros(6, np.uint8)
    batch.copy_to_external(ctypes.c_void_p(target.ctypes.data))
    assert target.tolist() == [1, 1, 2, 2, 2, 2]
    with pytest.raises(RuntimeError, match=r"\(1, 2\) and \(2, 2\)"):
        batch.as_array()


def test_labels_follow_the_axes():
    tensor = TensorListCPU(np.zeros((2, 1, 3, 1)), "HWC").as_tensor()
    assert tensor.get_property("layout") == "NHWC" and tensor.get_property("source_info") is None
    assert tensor.squeeze(-1) and (tensor.shape(), tensor.layout()) == ([2, 1, 3], "NHW")
    assert tensor.squeeze() and (tensor.shape(), tensor.layout()) == ([2, 3], "NW")
    assert not tensor.squeeze()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (([],), "at least one sample"),
        ((np.float32(1),), "counts its samples"),
        (([np.ones(1, np.int8), np.ones(1)],), "sample 1 is float64"),
        ((np.array([object()]),), "numbers or booleans"),
        ((np.ones((2, 2)), "HW"), "2 labels for 1 axes"),
    ],
)
def test_bad_batches_are_refused(arguments, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        TensorListCPU(*arguments)
