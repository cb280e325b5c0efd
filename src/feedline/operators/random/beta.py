import math

import numpy as np

from feedline.ir.element_type import DataType
from feedline.native.hashing import unit_draw
from feedline.native.jit import Float64Table, kernel, routine
from feedline.operators.base import require
from feedline.operators.random.distribution import Distribution
from feedline.operators.random.draws import fill_draws
from feedline.operators.registry import register
from feedline.operators.schema import PerSample, argument

_SINGLE = np.finfo(np.float32)
_LEAST, _MOST = float(_SINGLE.smallest_subnormal), float(_SINGLE.max)


@routine
def _log_gamma_draw(key: int, stream: int, shape: float) -> float:
    """By Marsaglia and Tsang's method. A logarithm, as draws for small shapes underflow."""
    is_small = shape < 1
    mode = shape + is_small - 1 / 3
    spread = 1 / math.sqrt(9 * mode)
    number = 1
    while True:
        x, y = 2 * unit_draw(key, stream, number) - 1, 2 * unit_draw(key, stream, number + 1) - 1
        level = 1 - unit_draw(key, stream, number + 2)
        number += 3
        radius = x * x + y * y
        if not 0 < radius < 1:
            continue
        normal = x * math.sqrt(-2 * math.log(radius) / radius)
        cube = (1 + spread * normal) ** 3
        if cube > 0 and (
            level < 1 - 0.0331 * normal**4
            or math.log(level) < normal**2 / 2 + mode * (1 - cube + math.log(cube))
        ):
            shrink = math.log(1 - unit_draw(key, stream, 0)) / shape if is_small else 0.0
            return math.log(mode * cube) + shrink


@kernel()
def turn_to_beta(draws: Float64Table, alphas: Float64Table, betas: Float64Table) -> None:
    """Each draw is the key for as many more as rejection needs."""
    for row in range(draws.shape[0]):
        alpha, beta = alphas[row % len(alphas), 0], betas[row % len(betas), 0]
        for number in range(draws.shape[1]):
            key = int(draws[row, number] * (1 << 53))
            log_odds = _log_gamma_draw(key, 0, alpha) - _log_gamma_draw(key, 1, beta)
            draws[row, number] = 1 / (1 + math.exp(-log_odds))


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
