"""Element types that are handed on but not computed with, and the operators that take them."""

from collections.abc import Container, Sequence

from feedline._ir.graph import Node
from feedline._ir.tensor_type import ENCODED_TYPES, OPAQUE_TYPES, DataType
from feedline._ops.base import Operator

_IN_ANY_INPUT: dict[str, Container[DataType]] = {
    **dict.fromkeys(("merge", "python_function", "readers.blend", "watch"), OPAQUE_TYPES),
    "array_function": OPAQUE_TYPES - ENCODED_TYPES,
}
_IN_FIRST_INPUT: dict[str, Container[DataType]] = {
    **dict.fromkeys(("copy", "permute_batch", "reinterpret", "split"), OPAQUE_TYPES),
    **dict.fromkeys(("download", "keep", "make_contiguous", "upload"), OPAQUE_TYPES),
    "cast": [DataType.BFLOAT16],
    "io.file.read": [DataType.STRING],
}
_COMPLEX = "complex numbers; `reinterpret` them as pairs of floats"
_ADVICE = {
    DataType.STRING: "text; `reinterpret` it as UINT8, or use `python_function`",
    DataType.PYTHON_OBJECT: "objects; take numbers out of them with `python_function`",
    DataType.BFLOAT16: "bfloat16; `cast` it to FLOAT, or ask for BFLOAT16 in the last step",
    DataType.COMPLEX64: _COMPLEX,
    DataType.COMPLEX128: _COMPLEX,
}


def require_taken(node: Node, kind: type[Operator], elements: Sequence[DataType | None]) -> None:
    """Refuse an opaque operand that the operator would compute with."""
    for position, element in enumerate(elements):
        if element is None or element not in OPAQUE_TYPES:
            continue
        takes_first = not kind.reads_data or element in _IN_FIRST_INPUT.get(node.op, ())
        is_taken = element in _IN_ANY_INPUT.get(node.op, ()) or (position == 0 and takes_first)
        if not (is_taken and position < len(node.inputs)):
            raise ValueError(f"takes no {_ADVICE[element]}")


def require_given(node: Node) -> None:
    """Refuse an argument that asks for an opaque type which the operator can't make."""
    if node.op in ("external_source", "reinterpret"):
        return
    for name, value in node.attributes.items():
        if isinstance(value, tuple) and node.op.startswith("readers."):
            continue  # such a list says what the stored bytes are, and converts nothing
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(each, DataType) and each in OPAQUE_TYPES:
                raise ValueError(f"{name!r} can't be {each.name}")
