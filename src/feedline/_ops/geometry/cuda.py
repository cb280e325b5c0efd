"""The step for `sample`, for `normalize_channels`, and for the two fused."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.graph import Node
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, fits_float32, gpu_step
from feedline._ops.geometry import plan
from feedline._ops.geometry.cuda_pixels import (
    FLOAT,
    Finish,
    filtered_axes,
    only_rounded,
    render,
    rounding_to,
    terms_of,
)
from feedline._ops.geometry.cuda_taps import ABSENT, tap_counts
from feedline._ops.geometry.sample import NormalizeChannels, Sampler, operand_for
from feedline._ops.structure.fused import body_of
from feedline._ops.tensor.axes import require_allowed
from feedline._storage.device_batch import DeviceSamples, DeviceWork
from feedline._storage.device_tensors import TensorListGPU

# Past this many taps a pixel, a trip through memory costs less than filtering both axes at once.
_MOST_TAPS_AT_ONCE = 64

_SAMPLERS = ("sample", "sample_axes")
_NORMALIZER = "normalize_channels"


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


@gpu_step(*_SAMPLERS, _NORMALIZER)
class SamplingStep(GpuStep):
    kind = "sampling"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        members = [each for each in body_of(node).nodes if each.op != "parameter"]
        first, last = members[0], members[-1]
        self._image = first.inputs[0]
        self._sampler = Sampler(first) if first.op in _SAMPLERS else None
        self._normalizer = NormalizeChannels(last) if last.op == _NORMALIZER else None
        self._may_alias = node.op == "sample" and _is_the_only_reader(node)
        self._fixed_terms: dict[int, np.ndarray] = {}

    @classmethod
    def takes(cls, node: Node) -> bool:
        step = cls(node)
        given = step._image.type.dtype
        return given is None or step._suits(given.numpy)

    def launch(
        self, context: Context, work: DeviceWork, operands: Sequence[Any]
    ) -> Sequence[Any] | None:
        images = operand_for(operands, self._image)
        if not (len(images) and self._suits(images.samples.dtype)):
            return None
        source, layout = images.samples, images.layout()
        if self._sampler:
            plans = operand_for(operands, self._sampler.node.inputs[1]).as_array()
            layout = plan.layout_of(plans[0])
            if self._may_alias and self._keeps(source.dtype) and _keeps_all(plans, source.shapes):
                return [TensorListGPU.owning(source, layout)]
            if not _stays_inside(plans, source.shapes, self._sampler.resamples):
                return None
        else:
            plans = plan.whole_plans(source.shapes, layout)

        channel_axis = layout.find("C") if len(layout) == plans.shape[1] else ABSENT
        *early, last = stages_of(plans, source.shapes, channel_axis)
        order, dtype = list(range(plans.shape[1])), self._sampled_type(source.dtype)
        try:
            *early_shapes, shapes = (_allowed_shapes(context, x) for x in (*early, last))
            terms = None
            if self._normalizer:
                order, dtype = self._normalizer.axis_order(layout), self._normalizer.dtype.numpy
                layout = self._normalizer.output_layout or layout
                channels = [1] if channel_axis == ABSENT else shapes[:, channel_axis].tolist()
                terms = self._terms(self._normalizer, context, operands, set(channels))
        except (ValueError, SampleError):
            return None  # the CPU names the sample at fault, or copes, as with ragged means
        if len(order) != plans.shape[1]:
            return None

        finish = self._finish(source.dtype, terms)
        for stage, stage_shapes in zip(early, early_shapes, strict=True):
            source = _partly_sampled(work, source, stage, stage_shapes, channel_axis)
        target = work.allocate(shapes[:, order], dtype)
        render(work, source, target, last, order, channel_axis, finish)
        return [TensorListGPU.owning(target, layout)]

    def _sampled_type(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return self._sampler.dtype.numpy if self._sampler and self._sampler.dtype else given

    def _keeps(self, given: np.dtype[Any]) -> bool:
        """Whether sampling keeps the element type."""
        return self._sampled_type(given) == given

    def _only_copies(self, given: np.dtype[Any]) -> bool:
        return self._keeps(given) and not (self._sampler and self._sampler.resamples)

    def _suits(self, given: np.dtype[Any]) -> bool:
        """Whether computing in float32 loses nothing that the plain operators keep."""
        sampled = self._sampled_type(given)
        return self._only_copies(given) or (fits_float32(given) and fits_float32(sampled))

    def _finish(self, given: np.dtype[Any], terms: np.ndarray | None) -> Finish | None:
        sampled, rounding = self._sampled_type(given), rounding_to(FLOAT)
        if self._sampler and not self._only_copies(given):
            truncates = not self._sampler.resamples and given.kind == "f" and sampled.kind != "f"
            rounding = rounding_to(sampled, truncates)
        if self._normalizer and terms is not None:
            shift, dtype = np.float32(self._normalizer.shift), self._normalizer.dtype.numpy
            return Finish(terms, (rounding, shift, rounding_to(dtype)))
        return None if self._only_copies(given) else only_rounded(rounding)

    def _terms(
        self,
        normalizer: NormalizeChannels,
        context: Context,
        operands: Sequence[Any],
        channel_counts: set[int],
    ) -> np.ndarray:
        """The terms for the most channels. Their first ones serve samples that have fewer."""
        if not channel_counts <= self._fixed_terms.keys():
            fed = {name: operand_for(operands, x) for name, x in normalizer.node.arguments.items()}
            bound = normalizer.bind(context, fed)
            terms = {} if fed else self._fixed_terms
            for count in channel_counts:
                mean, std = bound.checked_columns(count)
                terms[count] = terms_of(mean, bound.scale / std)
            return terms[max(channel_counts)]
        return self._fixed_terms[max(channel_counts)]


def _partly_sampled(
    work: DeviceWork,
    source: DeviceSamples,
    plans: np.ndarray,
    shapes: np.ndarray,
    channel_axis: int,
) -> DeviceSamples:
    target, order = work.allocate(shapes, FLOAT), list(range(plans.shape[1]))
    channel_axis = ABSENT if channel_axis in filtered_axes(plans) else channel_axis
    render(work, source, target, plans, order, channel_axis, only_rounded(rounding_to(FLOAT)))
    return target


def _is_the_only_reader(node: Node) -> bool:
    """Whether the image's maker was cut down to this node's window, and to no other's.

    That is done only to fresh images that nothing else reads, so no other output can be the same
    memory. That the maker is a decoder is not enough: its image may be an output too.
    """
    plans = node.inputs[1].node
    if plans.op != "rebase":
        return False
    window = plans.inputs[1].node
    return window.op == "footprint" and window.inputs[1:] == plans.inputs[:1]


def _keeps_all(plans: np.ndarray, shapes: np.ndarray) -> bool:
    is_copy = (plans[..., plan.FILTER] == plan.COPY) & (plans[..., plan.STEP] > 0)
    return bool((is_copy & (plans[..., plan.SIZE] == shapes)).all())


def _stays_inside(plans: np.ndarray, shapes: np.ndarray, resamples: bool) -> bool:
    """Whether every read is within its sample, which a GPU would not check."""
    if plans.shape[:2] != shapes.shape:
        return False
    origin, size, step = (plans[..., field] for field in (plan.ORIGIN, plan.SIZE, plan.STEP))
    is_copy, end = plans[..., plan.FILTER] == plan.COPY, origin + size * step
    low = np.where(is_copy, np.minimum(origin, end), plans[..., plan.LOW])
    high = np.where(is_copy, np.maximum(origin, end), plans[..., plan.HIGH])
    is_inside = (low >= 0) & (low < high) & (high <= shapes)
    is_sound = np.where(is_copy, np.abs(step) == 1, resamples)
    return bool((is_sound & (is_inside | (size == 0))).all())


def _allowed_shapes(context: Context, plans: np.ndarray) -> np.ndarray:
    require_allowed(context, sizes := plans[..., plan.SIZE])
    return sizes.astype(np.int64)
