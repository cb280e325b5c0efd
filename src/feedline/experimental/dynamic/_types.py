"""Element types and devices, as eager mode spells them."""

import enum
import threading
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

from feedline._devices.interface import Mode, mode
from feedline._ir.tensor_type import DataType as Element
from feedline.types import to_dali_type


class DType:
    """An element type. Calling it makes a tensor of that type."""

    Kind = enum.Enum("Kind", "signed unsigned float bool enum")

    def __init__(
        self,
        kind: Any,
        bits: int,
        exponent_bits: int | None = None,
        significand_bits: int | None = None,
        bytes: int | None = None,
        type_id: Element | None = None,
        name: str | None = None,
        docs: str | None = None,
    ) -> None:
        self.kind, self.bits, self.bytes = kind, bits, bytes or (bits + 7) // 8
        self.exponent_bits, self.significand_bits = exponent_bits, significand_bits
        self.name = name or f"{'i' if kind.name == 'signed' else kind.name[0]}{bits}"
        self.type_id: Element = type_id or TYPES[self.name].type_id
        self.__doc__ = docs

    @staticmethod
    def from_type_id(type_id: Element) -> "DType":
        return next(each for each in TYPES.values() if each.type_id is type_id)

    @staticmethod
    def from_fw_type(numpy_type: Any) -> "DType":
        return DType.from_type_id(to_dali_type(numpy_type))

    @staticmethod
    def parse(name: str) -> "DType":
        return TYPES.get(name) or DType.from_fw_type(name)

    def __call__(self, data: Any, **options: Any) -> Any:
        from feedline.experimental.dynamic._values import tensor

        return tensor(data, dtype=self, **options)

    def __eq__(self, other: object) -> bool:
        return other.name == self.name if isinstance(other, DType) else other is self.type_id

    def __hash__(self) -> int:
        return hash(self.type_id)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"DType(kind={self.kind}, bits={self.bits})"


TYPES: dict[str, DType] = {}


def _add(kind: str, bits: int, element: Element, *parts: Any, name: str | None = None) -> None:
    made = DType(DType.Kind[kind], bits, *parts, type_id=element, name=name)  # type: ignore[misc]
    TYPES[made.name] = made


for _bits in (8, 16, 32, 64):
    _add("signed", _bits, Element[f"INT{_bits}"])
    _add("unsigned", _bits, Element[f"UINT{_bits}"])
_add("float", 16, Element.FLOAT16, 5, 10)
_add("float", 32, Element.FLOAT, 8, 23)
_add("float", 64, Element.FLOAT64, 11, 52)
_add("float", 16, Element.BFLOAT16, 8, 7, name="bfloat16")
_add("bool", 8, Element.BOOL, name="bool")
for _name in ("DataType", "ImageType", "InterpType"):
    _add("enum", 32, Element.INT32, name=_name)
_add("unsigned", 8, Element.STRING, name="string")
_add("unsigned", 8, Element.PYTHON_OBJECT, name="object")


def dtype(*args: Any) -> DType:
    """The `DType` for a name, or for a type of `feedline.types`, NumPy or PyTorch."""
    if len(args) != 1:
        return DType(*args)
    if isinstance(given := args[0], Element):
        return DType.from_type_id(given)
    if isinstance(given, str):
        return DType.parse(given)
    return given if isinstance(given, DType) else DType.from_fw_type(given)


def type_id(dtype: Any) -> Element:
    return _dtype(dtype).type_id


_dtype = dtype


class Scoped:
    """What `with` makes current on a thread."""

    _entered = threading.local()

    @classmethod
    def _stack(cls) -> list[Any]:
        return vars(Scoped._entered).setdefault(cls.__name__, [])

    def __enter__(self) -> Any:
        self._stack().append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack().pop()


@dataclass(init=False, unsafe_hash=True)
class Device(Scoped):
    """A place for data. Eager mode keeps all data on the CPU."""

    CPU: ClassVar["Device"]
    device_type: str
    device_id: int | None

    def __init__(self, name: str, device_id: int | None = None) -> None:
        kind, _, number = name.partition(":")
        if kind not in ("cpu", "gpu", "cuda", "mixed"):
            raise ValueError(f"the device must be 'cpu' or 'gpu', not {name!r}")
        if number and device_id is not None:
            raise ValueError(f"{name!r} already has a number")
        self.device_type = "cpu" if kind == "cpu" else "gpu"
        self.device_id = None if kind == "cpu" else int(number or device_id or 0)

    @staticmethod
    def default_device_id(device_type: str) -> int | None:
        return Device(device_type).device_id

    @staticmethod
    def type_from_dlpack(dev_type: int) -> str:
        return "gpu" if int(dev_type) == 2 else "cpu"

    @staticmethod
    def from_dlpack(dlpack_device: tuple[int, int]) -> "Device":
        return Device(Device.type_from_dlpack(dlpack_device[0]), dlpack_device[1])

    @staticmethod
    def current() -> "Device":
        return [Device.CPU, *Device._stack()][-1]

    def __str__(self) -> str:
        return "cpu" if self.device_id is None else f"gpu:{self.device_id}"


Device.CPU = Device("cpu")


def device(obj: Any, id: int | None = None) -> Any:
    """The `Device` for a name or a `torch.device`."""
    return None if obj is None else Device(str(obj), id)


def place_on(wanted: Any) -> None:
    """Check a device, and say so if the CPU stands in for it."""
    if wanted is not None and device(wanted) != Device.CPU and mode() is not Mode.OFF:
        problem = "Eager mode uses no GPU, so values placed on 'gpu' or 'mixed' stay on the CPU"
        warnings.warn(problem, stacklevel=1)
