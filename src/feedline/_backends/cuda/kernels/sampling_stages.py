"""Splitting plans that one pass can't do, or would do slowly, into passes along one axis."""

import numpy as np

from feedline._backends.cuda.kernels.sampling_pixels import filtered_axes
from feedline._backends.cuda.kernels.sampling_taps import tap_counts
from feedline._operators.sampling import plan

# Past this many taps a pixel, a trip through memory costs less than filtering both axes at once.
_MOST_TAPS_AT_ONCE = 64


def stages_of(plans: np.ndarray, shapes: np.ndarray, channel_axis: int) -> list[np.ndarray]:
    """Plans to carry out in turn. Each filters two axes at most, and the last not the channels."""
    filtered = filtered_axes(plans)
    if len(filtered) > 2 or channel_axis in filtered:
        growth = _growth(plans, shapes).mean(axis=0)
        early, late = _split(plans, shapes, min(filtered, key=growth.__getitem__))
        return [early, *stages_of(late, early[..., plan.SIZE], channel_axis)]
    if len(filtered) == 2 and tap_counts(plans).prod(axis=1).mean() > _MOST_TAPS_AT_ONCE:
        choices = _growth(plans, shapes)[:, filtered].argmin(axis=1)
        return _split(plans, shapes, np.take(filtered, choices))
    return [plans]


def _growth(plans: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """The axis with the least goes first, so that later passes have the least to do."""
    return plans[..., plan.SIZE] / np.maximum(shapes, 1)


def _split(plans: np.ndarray, shapes: np.ndarray, first_axes: int | np.ndarray) -> list[np.ndarray]:
    """Plans for the copies and one more axis of each sample, and plans for the rest."""
    is_early = plans[..., [plan.FILTER]] == plan.COPY
    is_early[np.arange(len(plans)), first_axes] = True
    early = np.where(is_early, plans, plan.whole_plans(shapes, ""))
    return [early, np.where(is_early, plan.whole_plans(early[..., plan.SIZE], ""), plans)]
