"""A shape of which the rank and each extent may be known only in part."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Union

from feedline._ir.dimension import Dimension, DimensionLike

ShapeLike = Union["PartialShape", str, Iterable[DimensionLike], None]


class PartialShape:
    """`PartialShape("[?,3..9,2..]")` or `PartialShape([None, 3])`. `"[...]"` has any rank."""

    __slots__ = ("_dimensions",)

    def __init__(self, dimensions: ShapeLike = None) -> None:
        self._dimensions: tuple[Dimension, ...] | None
        if isinstance(dimensions, str):
            dimensions = _split(dimensions)
        if isinstance(dimensions, PartialShape):
            self._dimensions = dimensions._dimensions
        elif dimensions is None:
            self._dimensions = None
        else:
            self._dimensions = tuple(
                each if isinstance(each, Dimension) else Dimension(each) for each in dimensions
            )

    @classmethod
    def dynamic(cls, rank: int | None = None) -> "PartialShape":
        """Any shape of this rank, or of any rank."""
        return cls(None if rank is None else [Dimension()] * rank)

    @property
    def rank(self) -> int | None:
        return None if self._dimensions is None else len(self._dimensions)

    @property
    def is_static(self) -> bool:
        return self._dimensions is not None and all(each.is_static for each in self._dimensions)

    @property
    def is_dynamic(self) -> bool:
        return not self.is_static

    @property
    def max_size(self) -> int | None:
        """The most elements that a tensor of this shape can have, or None without a bound."""
        bounds = [each.max_length for each in self._dimensions or ()]
        if self._dimensions is None or None in bounds:
            return None
        return math.prod(bound or 0 for bound in bounds)

    def to_shape(self) -> tuple[int, ...]:
        return tuple(each.get_length() for each in self)

    def admits(self, extents: Sequence[int]) -> bool:
        """Whether a concrete shape refines this one."""
        if self._dimensions is None:
            return True
        return len(extents) == len(self._dimensions) and all(
            map(Dimension.__contains__, self._dimensions, extents)
        )

    def compatible(self, other: ShapeLike) -> bool:
        """Whether some concrete shape refines both."""
        other = other if isinstance(other, PartialShape) else PartialShape(other)
        return None in (self.rank, other.rank) or self._all(Dimension.compatible, other)

    def refines(self, other: ShapeLike) -> bool:
        """Whether every concrete shape of this one is also one of the other."""
        other = other if isinstance(other, PartialShape) else PartialShape(other)
        return other.rank is None or self._all(Dimension.refines, other)

    def relaxes(self, other: ShapeLike) -> bool:
        return PartialShape(other).refines(self)

    def merge(self, other: ShapeLike) -> "PartialShape":
        """The concrete shapes that the two have in common."""
        other = other if isinstance(other, PartialShape) else PartialShape(other)
        if not self.compatible(other):
            raise ValueError(f"the shapes {self} and {other} contradict each other")
        if self.rank is None or other.rank is None:
            return other if self.rank is None else self
        return PartialShape(map(Dimension.merge, self, other))

    def broadcast(self, other: ShapeLike) -> "PartialShape":
        """The shape of an elementwise result, by NumPy's rule."""
        other = other if isinstance(other, PartialShape) else PartialShape(other)
        if self.rank is None or other.rank is None:
            return PartialShape()
        rank = max(self.rank, other.rank)
        left, right = ([Dimension(1)] * (rank - len(each)) + list(each) for each in (self, other))
        try:
            return PartialShape(map(Dimension.broadcast, left, right))
        except ValueError:
            raise ValueError(f"the shapes {self} and {other} do not broadcast") from None

    def _all(self, relation: Callable[[Dimension, Dimension], bool], other: "PartialShape") -> bool:
        return self.rank == other.rank and all(map(relation, self, other))

    def _known(self) -> tuple[Dimension, ...]:
        if self._dimensions is None:
            raise ValueError("the shape [...] has an unknown rank")
        return self._dimensions

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self._known())

    def __getitem__(self, axis: int) -> Dimension:
        return self._known()[axis]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartialShape) and self._dimensions == other._dimensions

    def __hash__(self) -> int:
        return hash(self._dimensions)

    def __str__(self) -> str:
        return "[...]" if self._dimensions is None else f"[{','.join(map(str, self))}]"

    def __repr__(self) -> str:
        return f"PartialShape({str(self)!r})"


def _split(text: str) -> list[str] | None:
    inside = text.strip().removeprefix("[").removesuffix("]").strip()
    if inside == "...":
        return None
    return inside.split(",") if inside else []
