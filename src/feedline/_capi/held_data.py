"""What tensors and tensor lists have in common, with the functions that differ only in name."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from feedline._capi import exports
from feedline._capi.exports import Held, Refusal, Result, address_of, c, exported, required
from feedline._devices.interface import DEFAULT_STREAM, Device, DeviceArray, Event
from feedline._frontend.settings import CPU_ONLY_DEVICE_ID
from feedline._ir.errors import PipelineError
from feedline._ir.tensor_type import DataType
from feedline._storage.batch import BYTE, Packed, checked_layout, checked_shape, layout_after_resize
from feedline._storage.device_batch import DeviceSamples, DeviceWork, end_to_end
from feedline._storage.gpu import required_device, users_gpu

STORAGES = ("cpu", "gpu")

opened_devices: set[Device] = set()


def storage_named(number: int) -> str:
    if not 0 <= number < len(STORAGES):
        raise ValueError(f"the storage must be DALI_STORAGE_CPU or DALI_STORAGE_GPU, not {number}")
    return STORAGES[number]


def gpu_numbered(index: int) -> Device:
    try:
        device = required_device(index if index >= 0 else None)
    except PipelineError as error:
        raise Refusal(Result.CUDA_ERROR, str(error)) from None
    opened_devices.add(device)
    return device


def await_stream(device: Device | None, stream: int | None) -> None:
    if device and stream is not None:
        device.record_on(stream or DEFAULT_STREAM).wait()


class Loan:
    """The owner of every array on attached memory, so it goes when the last of them does."""

    def __init__(self, data: Any, deleter: Any) -> None:
        # The caller's struct is gone after its call, so the fields are read now.
        self._data, self._context = data, deleter.deleter_ctx
        self._delete, self._destroy = deleter.delete_buffer, deleter.destroy_context
        self._no_stream = c.ffi.NULL
        self.is_accepted = False

    def __del__(self) -> None:
        if self.is_accepted and self._delete:
            self._delete(self._context, self._data, self._no_stream)
        if self.is_accepted and self._destroy and self._context:
            self._destroy(self._context)


class Placement(NamedTuple):
    on_gpu: bool = False
    device: Device | None = None
    """For pinned memory too."""

    @classmethod
    def of(cls, given: Any) -> "Placement":
        on_gpu = storage_named(given.device_type) == "gpu"
        return cls(on_gpu, gpu_numbered(given.device_id) if on_gpu or given.pinned else None)

    def describe(self, out: Any) -> None:
        out.device_type = int(self.on_gpu)
        out.device_id = self.device.index if self.device else CPU_ONLY_DEVICE_ID
        out.pinned = self.device is not None and not self.on_gpu

    def empty(self, byte_count: int) -> Any:
        if self.device is None or not byte_count:
            return self.array_at(0, (0,), BYTE) if self.device else np.empty(byte_count, BYTE)
        gpu = users_gpu(self.device)
        return (gpu if self.on_gpu else gpu.pinned).empty((byte_count,), BYTE)

    def array_at(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any = None
    ) -> Any:
        if self.on_gpu and self.device:
            return DeviceArray(self.device, owner, address, shape, dtype)
        if 0 in shape:
            return np.empty(shape, dtype)
        interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def copy(self, spans: Iterable[tuple[int, int]], target: int, there: "Placement") -> None:
        """Copy from here, given addresses and sizes, to lie end to end from the target."""
        device = self.device if self.on_gpu else there.device if there.on_gpu else None
        if device is None:
            for address, size in spans:
                ctypes.memmove(target, address, size)
                target += size
            return
        with DeviceWork(users_gpu(device)) as work:
            for address, size in spans:
                work.copy(*(DeviceArray(device, None, x, (size,), BYTE) for x in (target, address)))
                target += size


class Form(NamedTuple):
    shapes: np.ndarray
    """A row for each sample."""
    dtype: DataType
    layout: str


class HeldData(Held):
    """Samples, and all that C has pointers to. A tensor is one sample.

    They are `Packed` end to end in the buffer, or are a list of attached arrays.
    """

    is_tensor = False

    def __init__(self, placement: Placement, contents: tuple[Any, Form] | None = None) -> None:
        super().__init__()
        self.placement = placement
        self.references = 1
        self.stream: int | None = None
        self.event: Event | None = None
        self.sources: Sequence[str] | None = None
        self._loans: Sequence[Loan] = ()
        if contents:
            self.pack(*contents)
        else:
            shapes = np.zeros((1, 1) if self.is_tensor else (0, 0), np.int64)
            self._adopt(placement.empty(0), [], [0], Form(shapes, DataType.NO_TYPE, ""), None)

    def pack(self, buffer: Any, form: Form, loans: Sequence[Loan] | None = None) -> None:
        """Lie at the start of these bytes. Unless loans are given, those that it has stay."""
        offsets, _ = end_to_end(form.shapes, dtype := form.dtype.numpy)
        on_gpu = self.placement.on_gpu
        samples = (DeviceSamples if on_gpu else Packed)(buffer, offsets, form.shapes, dtype)
        start = buffer.address if on_gpu else buffer.ctypes.data
        self._adopt(buffer, samples, (offsets + start).tolist(), form, loans)

    def scatter(self, addresses: list[int], form: Form, loans: Sequence[Loan]) -> None:
        """There is one loan for all samples, or one for each. A resize lets go of them."""
        samples = [
            self.placement.array_at(address, tuple(shape), form.dtype.numpy, loan)
            for address, shape, loan in zip(addresses, form.shapes.tolist(), itertools.cycle(loans))
        ]
        self._adopt(self.placement.empty(0), samples, addresses, form, loans)

    def _adopt(
        self, buffer: Any, samples: Any, starts: list[int], form: Form, loans: Sequence[Loan] | None
    ) -> None:
        # Deleters must find the new state complete, so the old one is dropped last.
        old = vars(self).copy()
        self.buffer = buffer
        """The bytes that a resize may use."""
        self.samples, self.addresses = samples, starts
        self.dtype, self.layout = form.dtype, form.layout
        self.shapes = np.ascontiguousarray(form.shapes, np.int64)
        self.shapes_pointer = c.ffi.from_buffer("int64_t[]", self.shapes)
        self.sources = self.sources if self.is_tensor else None
        self._layouts: dict[str, Any] = {}
        self.source_texts: dict[int, Any] = {}
        if loans is not None:
            self._loans = loans
            for loan in loans:
                loan.is_accepted = True
        del old

    def checked(self, shapes: np.ndarray, dtype: int, layout: str | None) -> tuple[int, Form]:
        """The size in bytes of new contents, and their form."""
        element = exports.element_type(dtype)
        count = sum(math.prod(checked_shape(each, element.numpy)) for each in shapes.tolist())
        checked_shape([count], element.numpy)
        labels = layout_after_resize(self.layout, layout, shapes.shape[1])
        return count * element.numpy.itemsize, Form(shapes, element, labels)

    def borrow(self, data: Any, byte_count: int, deleter: Any) -> Loan:
        if byte_count:
            required(data, "the data")
        self.await_caller()
        return Loan(data, deleter)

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
        if self.layout not in self._layouts:
            self._layouts[self.layout] = exports.new_labels(self.layout)
        return self._layouts[self.layout]

    def await_caller(self) -> None:
        """Wait for the caller's work on the data, as far as a stream or an event tells of it."""
        await_stream(self.placement.device, self.stream)
        if self.event:
            self.event.wait()


def export_shared(prefix: str, kind: type[HeldData]) -> None:
    def create(out: Any, placement: Any) -> None:
        required(out)
        out[0] = exports.issue(kind(Placement.of(placement)))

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
        exports.release(held)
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
    held.layout = checked_layout(exports.labels(layout), held.shapes.shape[1])


def _set_stream(held: HeldData, stream: Any, synchronizes: int) -> None:
    if synchronizes:
        await_stream(held.placement.device, held.stream)
    held.stream = exports.stream(stream)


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
        await_stream(held.placement.device or there.device, exports.stream(stream))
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
