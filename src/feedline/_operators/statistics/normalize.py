"""Removing a mean and dividing by a standard deviation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Allocator, Sample, SampleOperator
from feedline._operators.context import Context
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import Ints, PerSample, argument
from feedline._operators.statistics.folding import Totalling, count_along
from feedline._operators.tensor.axes import OnAxes, without
from feedline._operators.tensor.strided import along_rows
from feedline._storage.batch import allocate, shapes_of
from feedline._storage.tensor_list import TensorList

_MOMENTS = ("mean", "stddev")


@register("normalize")
class Normalize(SampleOperator, OnAxes, Totalling):
    """Compute `scale * (x - mean) / sqrt(variance + epsilon) + shift`.

    A moment that is not given is measured along the axes. Flat input gives `shift`.
    """

    mean: PerSample[np.ndarray] = argument(
        None, "A number, or a tensor of the input's rank with extent 1 along the axes."
    )
    stddev: PerSample[np.ndarray] = argument(None, "The standard deviation, in the same forms.")
    batch: bool = argument(False, "Whether moments are measured over all samples together.")
    ddof: int = argument(0, "How much less than the count the variance's divisor is.", minimum=0)
    epsilon: float = argument(0.0, "Added to the variance, measured or given.", minimum=0)
    scale: float = argument(1.0, "The standard deviation of the output.")
    shift: float = argument(0.0, "The mean of the output.")
    dtype: DataType = argument(DataType.FLOAT, "The output's element type.")

    @property
    def by_sample(self) -> bool:
        return not self.batch

    def check(self) -> None:
        super().check()
        if self.batch and not self.known(*_MOMENTS):
            raise ValueError("with 'batch', 'mean' and 'stddev' can't differ between samples")
        self._constant_moments()

    def infer(self, data: TensorType) -> TensorType:
        self.known_axes(data)
        return TensorType(self.dtype, data.shape, data.layout)

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        data, *fed = operands
        given = {name: each.array for name, each in zip(self.node.arguments, fed, strict=True)}
        out = output(context.resources.allowed(data.array.shape), self.dtype.numpy)
        self._normalize([data.array], [out], data.layout, self._constant_moments() | given)
        return Sample(out, data.layout)

    def run_batch(self, data: TensorList) -> TensorList:
        samples = allocate(
            self.context.resources.pool.empty, shapes_of(data._samples), self.dtype.numpy
        )
        batch = TensorList._of(samples, data.layout())
        arrays, outs = ([each.at(index) for index in range(len(data))] for each in (data, batch))
        self._normalize(arrays, outs, data.layout(), self._constant_moments())
        return batch

    def _constant_moments(self) -> dict[str, np.ndarray]:
        moments = {}
        for name in filter(self.node.attributes.__contains__, _MOMENTS):
            try:
                moments[name] = np.asarray(getattr(self, name), np.float32)
            except (TypeError, ValueError):
                raise ValueError(f"{name!r} must be a number or an array of them") from None
        return moments

    def _normalize(
        self,
        arrays: Sequence[np.ndarray],
        outs: Sequence[np.ndarray],
        layout: str,
        given: Mapping[str, np.ndarray],
    ) -> None:
        """Use one mean and one deviation for all these samples."""
        axes = self._reduced_axes(arrays[0], layout, given)
        if len({tuple(without(array.shape, axes)) for array in arrays}) > 1:
            raise ValueError("with 'batch', samples may differ in shape only along 'axes'")
        moments = {name: _fitted(name, each, arrays[0], axes) for name, each in given.items()}
        count = sum(count_along(array, axes) for array in arrays)
        with np.errstate(all="ignore"):
            mean: Any = moments.get("mean")
            if mean is None:
                mean = sum(self.total(array, axes) for array in arrays) / np.float64(count)
            if "stddev" in moments:
                gain = self._given_gain(moments["stddev"])
            else:
                squares = sum(self.total(array, axes, mean) for array in arrays)
                gain = self._gain(
                    squares * np.float64(count > self.ddof and 1 / (count - self.ddof))
                )
            for array, out in zip(arrays, outs, strict=True):
                self._apply(array, mean.astype(np.float32), gain.astype(np.float32), out)

    def _given_gain(self, deviation: np.ndarray) -> np.ndarray:
        if self.epsilon:
            return self._gain(np.square(deviation, dtype=np.float64))
        return self.scale / deviation.astype(np.float64)

    def _gain(self, variance: Any) -> np.ndarray:
        deviation = np.sqrt(variance + self.epsilon)
        return np.where(deviation == 0, 0, self.scale / deviation)

    def _apply(
        self, array: np.ndarray, mean: np.ndarray, gain: np.ndarray, out: np.ndarray
    ) -> None:
        work = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        np.subtract(array, along_rows(mean, array), out=work, dtype=work.dtype, casting="unsafe")
        work *= along_rows(gain, array)
        if self.shift:
            work += self.shift
        if work is not out:
            convert(work, out)

    def _reduced_axes(
        self, array: np.ndarray, layout: str, given: Mapping[str, np.ndarray]
    ) -> Ints:
        tensors = [each for each in given.values() if each.size > 1 and each.ndim == array.ndim]
        if self.axes is not None or self.axis_names is not None or not tensors:
            return self.chosen_axes(array.ndim, layout)
        return tuple(axis for axis, extent in enumerate(tensors[0].shape) if extent == 1)


def _fitted(name: str, moment: np.ndarray, array: np.ndarray, axes: Ints) -> np.ndarray:
    if moment.size == 1:
        return moment.reshape(())
    needed = tuple(1 if axis in axes else extent for axis, extent in enumerate(array.shape))
    if moment.shape != needed:
        raise ValueError(f"{name!r} has the shape {list(moment.shape)}, but needs {list(needed)}")
    return moment
