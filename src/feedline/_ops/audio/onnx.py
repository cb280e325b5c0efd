"""Speech features. The Fourier transform is a matrix, as few engines have ONNX's `STFT`."""

import math

import numpy as np

from feedline._ops.audio.signals import axis_in
from feedline._ops.audio.spectra import frequency_axis
from feedline._ops.geometry.onnx import reflected
from feedline._ops.onnx import (
    Array,
    Call,
    Symbolic,
    Term,
    Untranslatable,
    cast,
    converted,
    count_to,
    translates,
    where,
)

_LARGEST_MATRIX = 1 << 25


def _signal(call: Call, dtype: type) -> tuple[Term, Array]:
    """Each sample's values in a row, and their number."""
    data = call.data
    return data.values.astype(dtype).reshape([data.values.extent(0), data.size]), data.size


@translates("preemphasis_filter")
def preemphasis_filter(call: Call) -> Array:
    data, border = call.data, call.operator.border
    work = np.float64 if np.float64 in (data.dtype, call.dtype) else np.float32
    values, length = _signal(call, work)

    def part(start: Array, stop: Array) -> Array:
        return values.then("Slice", *(call.draft.vector([each]) for each in (start, stop, 1)))

    second = np.minimum(length, 2)
    first = part(second - 1, second) if border == "reflect" else part(0, 1)
    first = where(np.zeros(1, bool), first, 0) if border == "zero" else first
    before = first.then("Concat", part(0, -1), axis=1)
    result = values - before * cast(call.number("preemph_coeff"), work)
    return converted(result, call.dtype).reshape([values.extent(0), *data.extents])


@translates("spectrogram", "mel_spectrogram")
def spectrogram(call: Call) -> Array:
    operator, bins = call.operator, call.operator.size // 2 + 1
    _require_small(operator.window_length, 2 * bins)
    angles = np.outer(np.arange(operator.window_length), np.arange(bins)) % operator.size
    angles = angles * (2 * np.pi / operator.size)
    windows, weights = _windows(call), operator.window()[:, np.newaxis]
    real, imaginary = (windows @ (wave(angles) * weights) for wave in (np.cos, np.sin))
    spectra = real * real + imaginary * imaginary
    spectra = spectra if operator.power == 2 else np.sqrt(spectra)
    if operator.node.op == "mel_spectrogram":
        _require_small(operator.nfilter, bins)
        spectra = spectra @ operator.matrix(bins).T
    return spectra.transpose([0, 2, 1]) if operator.layout == "ft" else spectra


def _windows(call: Call) -> Array:
    operator, required = call.operator, call.draft.required
    values, length = _signal(call, np.float32)
    width, step, lead = operator.window_length, operator.window_step, operator.lead
    length = call.draft.term(call.draft.vector([length]))
    longest: Array = 1
    for extent in call.data.extents:
        longest = np.maximum(extent, longest)
    covered = required(length, length == longest, "the signal is empty, or has several channels")
    if not operator.center_windows:
        sound = length + step > width
        covered = required(np.maximum(covered - width, 0), sound, "the signal is too short")
    count = (covered - covered.then("Mod", np.int64(step))) / step + 1
    count = call.within_limit(count, [count, max(width, operator.bands)])
    if operator.reflects:
        ends = np.arange(-lead, 0), length + np.arange(width - lead)
        before, after = (values.then("Gather", reflected(x, length), axis=1) for x in ends)
        padded = call.draft.add("Concat", *[before] * (lead > 0), values, after, axis=1)
    else:
        padded = values.then("Pad", np.array([0, lead, 0, width - lead]))
    starts = np.expand_dims(count_to(count, np.int64) * step, -1)
    return padded.then("Gather", starts + np.arange(width), axis=1)


def _require_small(rows: int, columns: int) -> None:
    if rows * columns > _LARGEST_MATRIX:
        raise Untranslatable(f"a matrix of {rows} x {columns} is past {_LARGEST_MATRIX} values")


def _along(data: Symbolic, axis: int, matrix: np.ndarray) -> Array:
    order = [*(each for each in range(data.rank + 1) if each != axis + 1), axis + 1]
    products = data.values.astype(np.float32).transpose(order) @ matrix.T
    return products.transpose(np.argsort(order).tolist())


@translates("mel_filter_bank")
def mel_filter_bank(call: Call) -> Array:
    axis = frequency_axis(call.data.rank, call.data.layout)
    bins = call.data.known_extent(axis, "bins")
    _require_small(call.operator.nfilter, bins)
    return _along(call.data, axis, call.operator.matrix(bins))


@translates("mfcc")
def mfcc(call: Call) -> Array:
    operator, axis = call.operator, axis_in(call.data.rank, call.operator.axis)
    length = call.data.known_extent(axis, "bands")
    if length < 1 + (operator.dct_type == 1):
        raise ValueError(f"{length} bands are too few for a 'dct_type' of {operator.dct_type}")
    _require_small(min(operator.n_mfcc, length), length)
    return _along(call.data, axis, operator.matrix(length))


@translates("to_decibels")
def to_decibels(call: Call) -> Array:
    operator, data = call.operator, call.data
    values, reference = data.values.astype(np.float32), operator.reference
    if reference is None:
        peak = where(values > 0, values, 0)
        peak = peak.reduced("ReduceMax", range(1, data.rank + 1)) if data.rank else peak
        reference = where(peak > 0, peak, 1)
    ratios, least = values / reference, np.float32(operator.least_ratio)
    # Engines may flush the least ratio to zero, so its logarithm is taken here.
    logarithms = where(ratios > least, np.log(ratios), np.log(least))
    return logarithms * (operator.multiplier / math.log(10))
