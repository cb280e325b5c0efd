import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline._ir.tensor_type import NUMBER_TYPES
from feedline.ir import DataType, TensorType
from feedline.tensors import Tensor, TensorList

quick = settings(derandomize=True, deadline=None, max_examples=100)

HUGE = 1 << 63
extents = st.sampled_from([1, 2, 3, 0, 5, 1, 2, 3, 4, 7, -1, HUGE])
dtypes = st.sampled_from([None, *NUMBER_TYPES])
layouts = st.sampled_from([None, None, None, "", "W", "HW", "HWC"])
shapes = st.lists(extents, max_size=3)
batches = st.integers(0, 3).flatmap(
    lambda rank: st.lists(st.lists(extents, min_size=rank, max_size=rank), max_size=3)
) | st.lists(shapes, max_size=2)


def is_unsound(shape, layout):
    return -1 in shape or HUGE in shape or bool(layout and len(layout) != len(shape))


def labels_after(old, given, rank):
    return given if given is not None else old if len(old) == rank else ""


@quick
@given(st.booleans(), st.lists(st.tuples(shapes, dtypes, layouts), max_size=6))
def test_tensor(borrowed, requests):
    if borrowed:
        tensor = Tensor(np.zeros((4, 6), np.int16), "HW")
    else:
        tensor = Tensor.declare(TensorType())
        tensor.resize((4, 6), DataType.INT16, "HW")
    capacity, address = 48, tensor.data_ptr()

    def state():
        return tensor.shape(), tensor.dtype, tensor.layout(), np.asarray(tensor).tobytes()

    for shape, dtype, layout in requests:
        before, element = state(), dtype or tensor.dtype
        size = math.prod(shape) * element.numpy.itemsize
        if is_unsound(shape, layout) or (borrowed and size > capacity):
            with pytest.raises(ValueError):
                tensor.resize(shape, dtype, layout)
            assert state() == before
            continue
        tensor.resize(shape, dtype, layout)
        assert state()[:3] == (shape, element, labels_after(before[2], layout, len(shape)))
        assert np.asarray(tensor).flags.c_contiguous and np.asarray(tensor).nbytes == size
        if size > capacity:
            capacity, address = size, tensor.data_ptr()
        assert size == 0 or tensor.data_ptr() == address


@quick
@given(st.booleans(), st.lists(st.tuples(batches, dtypes, layouts), max_size=6))
def test_tensor_list(borrowed, requests):
    memory = np.zeros((2, 4, 6), np.int16)
    batch = TensorList(memory, "HW") if borrowed else TensorList.owning(memory, "HW")
    capacity, address = memory.nbytes, batch.data_ptr()

    def state():
        return batch.shape(), batch.dtype, batch.layout(), [np.asarray(x).tobytes() for x in batch]

    for shapes, dtype, layout in requests:
        before, element = state(), dtype or batch.dtype
        size = sum(map(math.prod, shapes)) * element.numpy.itemsize
        unsound = len(set(map(len, shapes))) != 1 or any(is_unsound(x, layout) for x in shapes)
        if unsound or (borrowed and size > capacity):
            with pytest.raises(ValueError):
                batch.resize(shapes, dtype, layout)
            assert state() == before
            continue
        batch.resize(shapes, dtype, layout)
        labels = labels_after(before[2], layout, len(shapes[0]))
        assert state()[:3] == (list(map(tuple, shapes)), element, labels)
        for index in range(len(batch)):
            batch.at(index)[...] = index % 2
        assert all((batch.at(index) == index % 2).all() for index in range(len(batch)))
        filled = [each.data_ptr() for each in batch if math.prod(each.shape())]
        if size > capacity:
            capacity, address = size, filled[0]
        assert filled[:1] in ([], [address])


def test_a_partial_shape_has_no_storage_until_it_is_refined():
    tensor = Tensor.declare(TensorType(DataType.UINT8, "[..8,?,3]", "HWC"))
    with pytest.raises(RuntimeError, match="no storage"):
        np.asarray(tensor)
    for request in [((9, 2, 3),), ((2, 3),), ((2, 2, 3), DataType.FLOAT), ((2, 2, 3), None, "CHW")]:
        with pytest.raises(ValueError, match="is not a uint8"):
            tensor.resize(*request)
    tensor.resize((8, 100, 3))
    assert (tensor.shape(), tensor.layout()) == ([8, 100, 3], "HWC")


def test_an_array_outlives_the_growth_of_its_tensor():
    tensor = Tensor.declare(TensorType(DataType.INT32, "[?]"))
    tensor.resize([1000])
    array = np.asarray(tensor)
    array[:] = 7
    tensor.resize([100_000])
    np.asarray(tensor)[:] = 0
    assert (array == 7).all()
