import math

import numpy as np

from feedline._ir.element_type import DataType
from feedline._native.hashing import unit_draw
from feedline._native.jit import Float64Table, inlined, kernel
from feedline._operators.base import require
from feedline._operators.random.distribution import Distribution
from feedline._operators.random.draws import fill_draws
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument

_SINGLE = np.finfo(np.float32)
_LEAST, _MOST = float(_SINGLE.smallest_subnormal), float(_SINGLE.max)


@inlined
def _gamma_attempt(shape: float, normal: float, key: int, stream: int, number: int) -> float:
    """One round of Marsaglia and Tsang's method. Negative if it is rejected."""
    is_small = shape < 1
    mode = shape + is_small - 1 / 3
    cube, level = (1 + normal / math.sqrt(9 * mode)) ** 3, 1 - unit_draw(key, stream, number)
    if cube <= 0 or (
        level > 1 - 0.0331 * normal**4
        and math.log(level) > normal**2 / 2 + mode * (1 - cube + math.log(cube))
    ):
        return -1.0
    return mode * cube * (unit_draw(key, stream, number + 1) ** (1 / shape) if is_small else 1.0)


@inlined
def _gamma_ratio_draw(key: int, alpha: float, beta: float) -> float:
    number = 0
    while True:
        x, y = 2 * unit_draw(key, 0, number) - 1, 2 * unit_draw(key, 0, number + 1) - 1
        radius = x * x + y * y
        if 0 < radius < 1:
            stretch = math.sqrt(-2 * math.log(radius) / radius)  # to two normal draws
            first = _gamma_attempt(alpha, x * stretch, key, 1, number)
            second = _gamma_attempt(beta, y * stretch, key, 2, number)
            if min(first, second) >= 0:
                return first / (first + second)
        number += 2


@inlined
def _johnk_draw(key: int, alpha: float, beta: float) -> float:
    """Jöhnk's method, for two small parameters, whose gamma draws could both underflow."""
    number = 0
    while True:
        first = math.log(1 - unit_draw(key, 0, number)) / alpha
        second = math.log(1 - unit_draw(key, 1, number)) / beta
        odds = math.exp(-abs(first - second))
        if math.exp(max(first, second)) * (1 + odds) <= 1:
            return (1.0 if first > second else odds) / (1 + odds)
        number += 1


@kernel()
def turn_to_beta(draws: Float64Table, alphas: Float64Table, betas: Float64Table) -> None:
    """Each draw is the key for as many more as rejection needs."""
    for row in range(draws.shape[0]):
        alpha, beta = alphas[row % len(alphas), 0], betas[row % len(betas), 0]
        for number in range(draws.shape[1]):
            key = int(draws[row, number] * (1 << 53))
            if max(alpha, beta) <= 1:
                draws[row, number] = _johnk_draw(key, alpha, beta)
            else:
                draws[row, number] = _gamma_ratio_draw(key, alpha, beta)


@register("random.beta")
class Beta(Distribution):
    """Draw from a beta distribution, whose values lie between 0 and 1."""

    family = "beta"
    kernels = (fill_draws, turn_to_beta)

    alpha: PerSample[float] = argument(1.0, "Above zero. Larger values move the draws toward 1.")
    beta: PerSample[float] = argument(1.0, "Above zero. Larger values move the draws toward 0.")
    dtype: DataType | None = argument(
        None, "The element type.", choices=(DataType.FLOAT, DataType.FLOAT64)
    )

    def check(self) -> None:
        super().check()
        for name in ("alpha", "beta"):
            if not _LEAST <= getattr(self, name) <= _MOST:
                raise ValueError(f"{name!r} must be a float32 above zero")

    def transform(self, draws: np.ndarray) -> np.ndarray:
        turn_to_beta(draws, self._positive("alpha"), self._positive("beta"))
        return draws

    def _positive(self, name: str) -> np.ndarray:
        values = self.column(name)
        if not self.known(name):
            require(
                (values >= _LEAST) & (values <= _MOST), f"{name!r} must be a float32 above zero"
            )
        return values
