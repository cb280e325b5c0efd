"""The one layout of the operators that take only interleaved images."""

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType


def require_interleaved(layout: str | None, rank: int | None) -> None:
    """Refuse what is known not to be an HWC image."""
    if layout not in (None, "", "HWC") or rank not in (None, 3):
        found = f"the layout {layout!r}" if layout else f"{rank} axes"
        raise ValueError(f"needs an image of the layout HWC, but the input has {found}")


def interleaved(image: TensorType) -> TensorType:
    require_interleaved(image.layout, image.shape.rank)
    return TensorType(image.dtype, image.shape.merge(PartialShape.dynamic(3)), "HWC")
