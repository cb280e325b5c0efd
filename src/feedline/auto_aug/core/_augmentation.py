"""An operation whose strength is given as a magnitude bin."""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from feedline import fn, types
from feedline._frontend.branching.conversion import converted
from feedline._frontend.branching.fork import Fork
from feedline._ir.errors import refusal, suggest
from feedline._native.hashing import derive_key
from feedline.data_node import DataNode

MagnitudeRange = tuple[float, float] | np.ndarray

_SETTINGS = ("mag_range", "randomly_negate", "mag_to_param", "param_device", "name")


def require_whole(caller: str, name: str, value: Any, least: int, most: int | None = None) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= (
        int(value) if most is None else most
    ):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise refusal(caller, f"{name!r} must be a whole number {bounds}, not {value!r}")


def seeds_from(seed: int | None) -> Iterator[int | None]:
    """A seed for each choice, since choices that shared one would be correlated."""
    return (None if seed is None or seed < 0 else derive_key(seed, n) for n in count())


def random_index(size: int, seed: int | None, shape: Sequence[int] | None = None) -> DataNode:
    return fn.random.uniform(values=range(size), dtype=types.INT32, seed=seed, shape=shape)


@dataclass(frozen=True, eq=False)
class SignedBin:
    bin: Any
    random_sign: DataNode

    def __getitem__(self, index: int) -> "SignedBin":
        """One of the signs that a `shape` gave each sample, with its bin."""
        chosen = self.bin[index] if isinstance(self.bin, DataNode) else self.bin
        return SignedBin(chosen, self.random_sign[index])


def signed_bin(
    magnitude_bin: int | DataNode,
    random_sign: DataNode | None = None,
    seed: int | None = None,
    shape: tuple[int, ...] | None = None,
) -> SignedBin:
    """Pair a bin with a sign for each sample, which augmentations with `randomly_negate` follow.

    In `random_sign`, 1 negates and 0 does not. By default it is drawn, with `seed` and `shape`.
    """
    return SignedBin(
        magnitude_bin, random_index(2, seed, shape) if random_sign is None else random_sign
    )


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


Stage = tuple[Augmentation, float, int | None]


class Policy:
    """Each sub-policy is a list of (augmentation, probability, magnitude bin), applied in order."""

    def __init__(
        self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Stage]]
    ) -> None:
        require_whole("Policy", "num_magnitude_bins", num_magnitude_bins, 1)
        self.name, self.num_magnitude_bins = name, num_magnitude_bins
        self.sub_policies = tuple(tuple(map(self._checked, stages)) for stages in sub_policies)

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        """Those in use, by name. If two share a name, each has its place in the list before it."""
        used = list(dict.fromkeys(stage[0] for stages in self.sub_policies for stage in stages))
        used.sort(key=lambda each: each.name)
        named = {each.name: each for each in used}
        if len(named) == len(used):
            return named
        return {f"{number}__{each.name}": each for number, each in enumerate(used)}

    def __repr__(self) -> str:
        rows = [[(each.name, *rest) for each, *rest in stages] for stages in self.sub_policies]
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, {rows})"

    def _checked(self, stage: Stage) -> Stage:
        if not (
            isinstance(stage, Sequence) and len(stage) == 3 and isinstance(stage[0], Augmentation)
        ):
            problem = f"'sub_policies' holds {stage!r}, not (augmentation, probability, bin)"
            raise refusal("Policy", problem)
        chosen, probability, number = stage
        if not isinstance(probability, numbers.Real) or not 0 <= float(probability) <= 1:
            raise refusal("Policy", f"the probability {probability!r} is not from 0 to 1")
        if chosen.mag_range is not None:
            require_whole(chosen.name, "magnitude_bin", number, 0, self.num_magnitude_bins - 1)
        return chosen, probability, number


def select(
    ops: Sequence[Callable[..., Any]], selected_op_idx: DataNode, *op_args: Any, **op_kwargs: Any
) -> Any:
    """Give each sample `ops[selected_op_idx](*op_args, **op_kwargs)`. Each runs only on its own."""
    if not ops:
        raise refusal("select", "'ops' is empty")
    branches = [functools.partial(converted(op), *op_args, **op_kwargs) for op in ops]
    if isinstance(selected_op_idx, DataNode):
        if len(ops) == 1:
            return branches[0]()
        return Fork(selected_op_idx, "select", len(ops)).evaluate(branches)
    require_whole("select", "selected_op_idx", selected_op_idx, 0, len(ops) - 1)
    return branches[selected_op_idx]()
