"""The `daliTensor` and `daliTensorList` functions."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline._capi import exports
from feedline._capi.exports import Refusal, Result, address_of, c, checked_index, exported, required
from feedline._capi.held_data import Form, HeldData, Loan, export_shared
from feedline._ir.tensor_type import DataType
from feedline._storage.batch import BYTE, Packed
from feedline._storage.device_batch import end_to_end

_NO_DELETER = SimpleNamespace(deleter_ctx=None, delete_buffer=None, destroy_context=None)


class HeldTensor(HeldData):
    noun = "tensor"
    is_tensor = True
    is_borrowed = False


class HeldList(HeldData):
    noun = "tensor list"


export_shared("daliTensor", HeldTensor)
export_shared("daliTensorList", HeldList)


@exported("daliTensorResize", HeldTensor)
def resize_tensor(held: HeldTensor, rank: int, shape: Any, dtype: int, layout: Any) -> None:
    byte_count, form = held.checked(exports.shapes(shape, 1, rank), dtype, exports.labels(layout))
    if held.is_borrowed and byte_count > held.buffer.nbytes:
        problem = f"a borrowed buffer of {held.buffer.nbytes} bytes can't grow to {byte_count}"
        raise Refusal(Result.INVALID_OPERATION, problem)
    held.pack(held.room_for(byte_count), form)


@exported("daliTensorAttachBuffer", HeldTensor)
def attach_tensor_buffer(
    held: HeldTensor, rank: int, shape: Any, dtype: int, layout: Any, data: Any, deleter: Any
) -> None:
    byte_count, form = held.checked(exports.shapes(shape, 1, rank), dtype, exports.labels(layout))
    loan = held.borrow(data, byte_count, deleter)
    buffer = held.placement.array_at(address_of(data), (byte_count,), BYTE, loan)
    held.is_borrowed = True
    held.pack(buffer, form, [loan])


@exported("daliTensorGetShape", HeldTensor)
def get_tensor_shape(held: HeldTensor, out_rank: Any, out_shape: Any) -> None:
    get_shape(held, None, out_rank, out_shape)


@exported("daliTensorSetSourceInfo", HeldTensor)
def set_tensor_source_info(held: HeldTensor, source: Any) -> None:
    set_source_info(held, 0, source)


@exported("daliTensorListResize", HeldList)
def resize(held: HeldList, count: int, rank: int, shapes: Any, dtype: int, layout: Any) -> None:
    table = exports.shapes(shapes, count, rank)
    byte_count, form = held.checked(table, dtype, exports.labels(layout))
    buffer = held.room_for(byte_count)
    held.pack(buffer, form, None if buffer is held.buffer and buffer.nbytes else ())


@exported("daliTensorListAttachBuffer", HeldList)
def attach_buffer(
    held: HeldList,
    count: int,
    rank: int,
    shapes: Any,
    dtype: int,
    layout: Any,
    data: Any,
    offsets: Any,
    deleter: Any,
) -> None:
    table = exports.shapes(shapes, count, rank)
    byte_count, form = held.checked(table, dtype, exports.labels(layout))
    start, loan = address_of(data), held.borrow(data, byte_count, deleter)
    dense = end_to_end(table, form.dtype.numpy)[0].tolist()
    given = exports.items(offsets, count, "the offsets") if offsets else dense
    if [each - given[0] for each in given] == dense:
        first = start + (given[0] if given else 0)
        held.pack(held.placement.array_at(first, (byte_count,), BYTE, loan), form, [loan])
    else:
        held.scatter([start + each for each in given], form, [loan])


@exported("daliTensorListAttachSamples", HeldList)
def attach_samples(
    held: HeldList, count: int, rank: int, dtype: int, layout: Any, descs: Any, deleters: Any
) -> None:
    samples = exports.items(descs, count, "the array of samples")
    labels = exports.labels(layout)
    if not samples:
        _, form = held.checked(exports.shapes(None, 0, rank), dtype, labels)
        held.await_caller()
        held.pack(held.placement.empty(0), form, ())
        return
    rank = samples[0].ndim if rank == -1 else rank
    dtype = samples[0].dtype if dtype == DataType.NO_TYPE.value else dtype
    labels = exports.labels(samples[0].layout) if labels is None else labels
    rows = []
    for index, sample in enumerate(samples):
        own = exports.labels(sample.layout)
        if (sample.ndim, sample.dtype) != (rank, dtype) or (own and own != labels):
            raise ValueError(f"sample {index} differs from the list in its rank, type or layout")
        rows.append(exports.shapes(sample.shape, 1, rank))
        if rows[-1].all():
            required(sample.data, f"the data of sample {index}")
    _, form = held.checked(np.concatenate(rows), dtype, labels)
    held.await_caller()
    loans = [Loan(x.data, deleters[i] if deleters else _NO_DELETER) for i, x in enumerate(samples)]
    held.scatter([address_of(each.data) for each in samples], form, loans)


@exported("daliTensorGetDesc", HeldTensor)
@exported("daliTensorListGetTensorDesc", HeldList)
def describe(held: HeldData, out: Any, index: int = 0) -> None:
    checked_index(index, len(held.shapes), "sample")
    required(out).ndim = rank = held.shapes.shape[1]
    out.shape = held.shapes_pointer + index * rank
    out.dtype, out.layout = held.dtype.value, held.layout_pointer()
    out.data = c.ffi.cast("void *", held.addresses[index])


@exported("daliTensorListGetShape", HeldList)
def get_shape(held: HeldData, out_count: Any, out_rank: Any, out_shapes: Any) -> None:
    values = (*held.shapes.shape, held.shapes_pointer)
    for out, value in zip((out_count, out_rank, out_shapes), values, strict=True):
        if out:
            out[0] = value


@exported("daliTensorGetSourceInfo", HeldTensor)
@exported("daliTensorListGetSourceInfo", HeldList)
def get_source_info(held: HeldData, out: Any, index: int = 0) -> None:
    checked_index(index, len(held.shapes), "sample")
    if index not in held.source_texts:
        source = "" if held.sources is None else held.sources[index]
        held.source_texts[index] = exports.new_text(source) if source else c.ffi.NULL
    required(out)[0] = held.source_texts[index]


@exported("daliTensorListSetSourceInfo", HeldList)
def set_source_info(held: HeldData, index: int, source: Any) -> None:
    checked_index(index, count := len(held.shapes), "sample")
    # A new list, as batches that were fed share the old one.
    sources = ["" if held.sources is None else held.sources[each] for each in range(count)]
    sources[index] = exports.text(source)
    held.sources = sources
    held.source_texts.pop(index, None)


@exported("daliTensorListViewAsTensor", HeldList)
def view_as_tensor(held: HeldList, out: Any) -> None:
    required(out)
    shapes, layout = held.shapes, held.layout
    if not len(shapes) or (shapes != shapes[0]).any():
        problem = "a tensor needs at least one sample, and samples of one shape"
        raise Refusal(Result.INVALID_OPERATION, problem)
    if not isinstance(held.samples, Packed):
        raise Refusal(Result.INVALID_OPERATION, "the samples don't lie end to end in one buffer")
    whole = np.array([[len(shapes), *shapes[0].tolist()]], np.int64)
    form = Form(whole, held.dtype, layout and f"N{layout}")
    view = HeldTensor(held.placement, (held.buffer, form))
    view.is_borrowed, view.stream, view.event = True, held.stream, held.event
    out[0] = exports.issue(view)
