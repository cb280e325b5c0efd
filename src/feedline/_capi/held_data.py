"""What tensors and tensor lists have in common, with the functions that differ only in name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._capi import handles, pointers
from feedline._capi.exports import exported
from feedline._capi.handles import Held
from feedline._capi.placement import Loan, Placement, await_stream
from feedline._capi.pointers import address_of, c, required
from feedline._capi.results import Refusal, Result
from feedline._devices.interface import DEFAULT_STREAM, Event
from feedline._ir.element_type import DataType
from feedline._storage.tensor import Tensor
from feedline._storage.tensor_list import TensorList


class HeldData(Held):
    """Besides the data, it keeps all that C has pointers to."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self.placement = placement
        self.references = 1
        self.stream: int | None = None
        self.event: Event | None = None
        self.buffer: Any = placement.empty(0)
        """The bytes that a resize may use."""
        self._loans: Sequence[Loan] = ()

    def adopt(
        self,
        data: Tensor | TensorList,
        dtype: DataType,
        shapes: np.ndarray,
        addresses: list[int],
        loans: Sequence[Loan] | None = None,
    ) -> None:
        """Take new contents. Unless loans are given, those that it has stay."""
        # Deleters must find the new state complete, so the old one is dropped last.
        old = vars(self).copy()
        self.data, self.dtype, self.addresses = data, dtype, addresses
        self.shapes = np.ascontiguousarray(shapes, np.int64)
        self.shapes_pointer = c.ffi.from_buffer("int64_t[]", self.shapes)
        self._layouts: dict[str, Any] = {}
        self.source_texts: dict[int, Any] = {}
        if loans is not None:
            self._loans = loans
            for loan in loans:
                loan.is_accepted = True
        del old

    def room_for(self, byte_count: int) -> Any:
        if byte_count <= self.buffer.nbytes:
            return self.buffer
        self.await_caller()
        return self.placement.empty(byte_count)

    def sizes(self) -> list[int]:
        """Of each sample, in bytes."""
        item_size = 0 if self.dtype is DataType.NO_TYPE else self.dtype.numpy.itemsize
        return (self.shapes.prod(axis=1) * item_size).tolist()

    def layout_pointer(self) -> Any:
        layout = self.data.layout()
        if layout not in self._layouts:
            self._layouts[layout] = pointers.new_labels(layout)
        return self._layouts[layout]

    def source_pointer(self, index: int, source: str) -> Any:
        if index not in self.source_texts:
            self.source_texts[index] = pointers.new_text(source) if source else c.ffi.NULL
        return self.source_texts[index]

    def describe(self, index: int, out: Any) -> None:
        out.ndim = rank = self.shapes.shape[1]
        out.shape = self.shapes_pointer + index * rank
        out.dtype, out.layout = self.dtype.value, self.layout_pointer()
        out.data = c.ffi.cast("void *", self.addresses[index])

    def await_caller(self) -> None:
        """Wait for the caller's work on the data, as far as a stream or an event tells of it."""
        await_stream(self.placement.device, self.stream)
        if self.event:
            self.event.wait()


def export_shared(prefix: str, kind: type[HeldData]) -> None:
    def create(out: Any, placement: Any) -> None:
        required(out)
        out[0] = handles.issue(kind(Placement.of(placement)))

    exported(f"{prefix}Create")(create)
    for name, function in _SHARED.items():
        exported(prefix + name, kind)(function)


def _add_reference(held: HeldData, out: Any) -> None:
    held.references += 1
    if out:
        out[0] = held.references


def _drop_reference(held: HeldData, out: Any) -> None:
    if held.references == 1:
        held.await_caller()
        handles.release(held)
    held.references -= 1
    if out:
        out[0] = held.references


def _reference_count(held: HeldData, out: Any) -> None:
    required(out)[0] = held.references


def _placement(held: HeldData, out: Any) -> None:
    held.placement.describe(required(out))


def _byte_size(held: HeldData, out: Any) -> None:
    required(out)[0] = sum(held.sizes())


def _dtype(held: HeldData, out: Any) -> None:
    required(out)[0] = held.dtype.value


def _layout(held: HeldData, out: Any) -> None:
    required(out)[0] = held.layout_pointer()


def _set_layout(held: HeldData, layout: Any) -> None:
    held.data.set_layout(pointers.labels(layout))


def _set_stream(held: HeldData, stream: Any, synchronizes: int) -> None:
    if synchronizes:
        await_stream(held.placement.device, held.stream)
    held.stream = pointers.stream(stream)


def _stream(held: HeldData, out: Any) -> Result:
    required(out)
    if held.stream is None:
        return Result.NO_DATA
    out[0] = c.ffi.cast("cudaStream_t", held.stream)
    return Result.SUCCESS


def _ready_event(held: HeldData, out: Any) -> Result:
    required(out)
    if held.event is None:
        return Result.NO_DATA
    # The simulator's events are not CUDA's, so any number that tells them apart will do.
    out[0] = c.ffi.cast("cudaEvent_t", getattr(held.event, "handle", id(held.event)))
    return Result.SUCCESS


def _create_ready_event(held: HeldData, out: Any) -> None:
    if held.placement.device is None:
        raise Refusal(Result.INVALID_OPERATION, "only GPU and pinned memory can have an event")
    held.event = held.event or held.placement.device.record_on(held.stream or DEFAULT_STREAM)
    if out:
        _ready_event(held, out)


def _copy_out(held: HeldData, target: Any, placement: Any, stream: Any, _hints: int) -> None:
    there = Placement.of(placement)
    spans = [each for each in zip(held.addresses, held.sizes(), strict=True) if each[1]]
    if spans:
        required(target, "the destination")
        held.await_caller()
        await_stream(held.placement.device or there.device, pointers.stream(stream))
        held.placement.copy(spans, address_of(target), there)


_SHARED: dict[str, Callable[..., Result | None]] = {
    "IncRef": _add_reference,
    "DecRef": _drop_reference,
    "RefCount": _reference_count,
    "GetBufferPlacement": _placement,
    "GetByteSize": _byte_size,
    "GetDType": _dtype,
    "GetLayout": _layout,
    "SetLayout": _set_layout,
    "SetStream": _set_stream,
    "GetStream": _stream,
    "GetReadyEvent": _ready_event,
    "GetOrCreateReadyEvent": _create_ready_event,
    "CopyOut": _copy_out,
}
