import math

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, require, settled_by
from feedline._operators.random.distribution import ShapedDraws
from feedline._operators.random.draws import unit_draws
from feedline._operators.registry import register
from feedline._operators.schema import Floats, PerSample, argument
from feedline._storage.batch import shapes_of
from feedline._storage.tensor_list import TensorList

_SUM_SLACK = 1e-3


@register("random.choice")
class Choice(ShapedDraws):
    """Draw items along the first axis of the input, with replacement.

    A whole number n as the input stands for 0 to n - 1. Enumerations are drawn as their numbers.
    """

    family = "choice"
    arity = (1, 2)
    devices = ("cpu",)

    p: PerSample[Floats | None] = argument(
        None, "The chance of each item. They sum to 1, and are equal by default.", minimum=0
    )

    @property
    def by_sample(self) -> bool:
        return super().by_sample or not self.known("p")

    def check(self) -> None:
        super().check()
        if self.p is not None:
            self._cumulative_chances()

    def infer(self, items: TensorType, like: TensorType | None = None) -> TensorType:
        drawn = self.inferred_shape(like)
        if items.shape.rank == 0 and items.dtype is not None:
            _require_whole(items.dtype.numpy)
        if None in (drawn.rank, items.shape.rank):
            return TensorType(items.dtype, PartialShape(), "")
        return TensorType(items.dtype, PartialShape([*drawn, *list(items.shape)[1:]]), "")

    def run(self, items: Sample, like: Sample | None = None) -> Sample:
        source, shape = items.array, self.drawn_shape(like)
        out = self.output((*shape, *source.shape[1:]), source.dtype)
        counts = np.array([len(source)]) if source.ndim else _require_counts(source[np.newaxis])
        picks = self._picks(self.sample_index, counts, shape)[0, ...]
        out[...] = source.take(picks, 0) if source.ndim else picks
        return Sample(out)

    def run_batch(self, items: TensorList) -> TensorList:
        if items.ndim() == 0:
            counts = _require_counts(items.as_array())
            return TensorList._of(self._picks(0, counts, self.shape).astype(counts.dtype))
        sources, shapes = items._samples, shapes_of(items._samples)
        picks = self._picks(0, shapes[:, 0], self.shape)
        if not isinstance(sources, np.ndarray):
            return TensorList._of(np.array([x[y] for x, y in zip(sources, picks, strict=True)]))
        samples = np.arange(len(picks)).reshape(-1, *[1] * len(self.shape))
        return TensorList._of(np.ascontiguousarray(sources[samples, picks]))

    def _picks(self, first_sample: int, counts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        require(counts > 0, "there is nothing to choose from")
        samples = range(first_sample, first_sample + len(counts))
        draws = unit_draws(self.key(), samples, math.prod(shape))
        if self.p is None:
            picks = (draws * counts[:, np.newaxis]).astype(np.uint64).view(np.intp)
        else:
            given = len(self.p)
            require(counts == given, lambda i: f"'p' has {given} values for {counts[i]} items")
            picks = self._cumulative_chances().searchsorted(draws, "right")
        return picks.reshape(len(counts), *shape)

    @settled_by("p")
    def _cumulative_chances(self) -> np.ndarray:
        total = sum(self.p or ())
        if not abs(total - 1) <= _SUM_SLACK:
            raise ValueError(f"'p' must sum to 1, not {total:g}")
        sums = np.cumsum(self.p or ())
        return sums / sums[-1]


def _require_whole(element: np.dtype) -> None:
    if element.kind not in "iu":
        raise ValueError(f"a scalar input is a count, so it can't be {element}")


def _require_counts(scalars: np.ndarray) -> np.ndarray:
    _require_whole(scalars.dtype)
    return scalars
