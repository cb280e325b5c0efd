"""An operation whose strength is given as a magnitude bin."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline import types
from feedline._frontend.branching.conversion import converted
from feedline._ir.errors import suggest
from feedline.auto_aug.core._arguments import refusal, require_whole
from feedline.auto_aug.core._magnitudes import SignedBin, signed_bin
from feedline.data_node import DataNode

MagnitudeRange = tuple[float, float] | np.ndarray

_SETTINGS = ("mag_range", "randomly_negate", "mag_to_param", "param_device", "name")


class Augmentation:
    """What the `augmentation` decorator makes of a function."""

    def __init__(
        self,
        op: Callable[..., DataNode],
        mag_range: MagnitudeRange | None = None,
        randomly_negate: bool | None = None,
        mag_to_param: Callable[[float], Any] | None = None,
        param_device: str | None = None,
        name: str | None = None,
    ) -> None:
        self.op, self.mag_range, self.randomly_negate = op, mag_range, bool(randomly_negate)
        self.mag_to_param: Callable[[Any], Any] = mag_to_param or np.asarray
        self.param_device = param_device or "cpu"
        self.name = name or str(getattr(op, "__name__", type(op).__name__))
        self.__doc__ = op.__doc__
        parameters = list(inspect.signature(op).parameters.values())
        if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) < 2:
            raise refusal(self.name, "the function must take the data and a parameter by position")
        if self.param_device not in ("cpu", "gpu", "auto"):
            raise refusal(self.name, "'param_device' must be 'cpu', 'gpu' or 'auto'")
        if not isinstance(mag_range, np.ndarray | None) and np.shape(mag_range) != (2,):
            raise refusal(self.name, "'mag_range' must be two numbers, or an array of magnitudes")
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self._options = {each.name: each for each in parameters[2:] if each.kind not in variadic}

    def __call__(
        self,
        data: DataNode,
        *,
        magnitude_bin: int | DataNode | SignedBin | None = None,
        num_magnitude_bins: int | None = None,
        **kwargs: Any,
    ) -> DataNode:
        """Apply it at one of `num_magnitude_bins` strengths. It gets the keywords that it names."""
        for name, option in self._options.items():
            if option.default is option.empty and name not in kwargs:
                raise refusal(self.name, f"the argument {name!r} is required")
        parameter = None
        if self.mag_range is not None:
            device = data.device if self.param_device == "auto" else self.param_device
            parameter = self._parameter(magnitude_bin, self._magnitudes(num_magnitude_bins), device)
        options = {name: value for name, value in kwargs.items() if name in self._options}
        return converted(self.op)(data, parameter, **options)

    def augmentation(self, *settings: Any, augmentation_cls: Any = None, **named: Any) -> Any:
        """The same function with some of the decorator's arguments changed."""
        kept = {name: getattr(self, name) for name in _SETTINGS}
        changed = dict(zip(_SETTINGS, settings, strict=False), **named)
        return (augmentation_cls or type(self))(self.op, **(kept | changed))

    def __repr__(self) -> str:
        return (
            f"Augmentation({self.name!r}, {self.mag_range}, randomly_negate={self.randomly_negate})"
        )

    def _magnitudes(self, bin_count: Any) -> np.ndarray:
        if isinstance(self.mag_range, np.ndarray):
            if bin_count is not None:
                size = len(self.mag_range)
                require_whole(self.name, "num_magnitude_bins", bin_count, size, size)
            return self.mag_range
        require_whole(self.name, "num_magnitude_bins", bin_count, 1)
        low, high = np.asarray(self.mag_range)
        return np.linspace(low, high, bin_count, dtype=np.float32)

    def _parameter(self, chosen: Any, magnitudes: np.ndarray, device: str) -> Any:
        """Every parameter that a sample can get is computed now, and looked up when it runs."""
        if self.randomly_negate and not isinstance(chosen, SignedBin):
            chosen = signed_bin(chosen)
        number = chosen.bin if isinstance(chosen, SignedBin) else chosen
        indices = []
        if isinstance(number, DataNode):
            indices.append(number)
        else:
            require_whole(self.name, "magnitude_bin", number, 0, len(magnitudes) - 1)
            magnitudes = magnitudes[number, ...]
        if self.randomly_negate:
            magnitudes = np.stack([magnitudes, -magnitudes], axis=len(indices))
            indices.append(chosen.random_sign)
        grid = magnitudes.shape[: len(indices)]
        values = [np.asarray(self.mag_to_param(magnitudes[at])) for at in np.ndindex(grid)]
        if len({each.shape for each in values}) > 1:
            raise refusal(self.name, "'mag_to_param' must give one shape for all magnitudes")
        table: Any = types.Constant(np.reshape(values, grid + values[0].shape), device=device)
        return table[tuple(indices)] if indices else table


def augmentation(
    function: Callable[..., DataNode] | None = None,
    *,
    mag_range: MagnitudeRange | None = None,
    randomly_negate: bool | None = None,
    mag_to_param: Callable[[float], Any] | None = None,
    param_device: str | None = None,
    name: str | None = None,
    augmentation_cls: type[Augmentation] | None = None,
) -> Any:
    """Decorate `function(data, parameter, ...)`, so that policies can call it with a bin.

    mag_range: the first and last of evenly spaced magnitudes, or an array with one for each bin.
        Without it the parameter is None.
    randomly_negate: whether half of the samples get the magnitude's negative.
    mag_to_param: makes the parameter of a magnitude, as a number or an array of a fixed shape.
    param_device: where the parameter is: "cpu", "gpu", or "auto" for where the data is.
    name: the default is the function's.
    """
    settings = (mag_range, randomly_negate, mag_to_param, param_device, name)

    def decorate(op: Callable[..., DataNode]) -> Augmentation:
        if isinstance(op, Augmentation):
            raise refusal(op.name, "it is an augmentation already; use its `augmentation` method")
        return (augmentation_cls or Augmentation)(op, *settings)

    return decorate if function is None else decorate(function)


def require_taken(caller: str, suite: Iterable[Augmentation], options: Mapping[str, Any]) -> None:
    """Refuse a keyword that no augmentation would get."""
    suite = list(suite)
    if not all(isinstance(each, Augmentation) for each in suite):
        raise refusal(caller, "each operation must be made with the `augmentation` decorator")
    known = {name for each in suite for name in each._options}
    for name in options.keys() - known:
        raise refusal(caller, f"no augmentation takes {name!r}.{suggest(name, known)}")
