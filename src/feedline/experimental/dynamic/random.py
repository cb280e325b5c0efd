"""Random operators, and the generators that they draw from."""

import operator as _operator
import secrets as _secrets
import threading as _threading
from typing import Any as _Any

from feedline._native.hashing import derive_key as _derive_key

_defaults = _threading.local()


class RNG:
    """A seed and a count of draws. Each call of a random operator takes two."""

    def __init__(self, seed: int | None = None, state: _Any = None) -> None:
        if seed is not None and state is not None:
            raise ValueError("give either 'seed' or 'state'")
        self.seed = _secrets.randbits(64) if seed is None else seed
        if state is not None:
            self.set_state(state)

    @property
    def seed(self) -> int:
        """Setting it starts the draws again."""
        return self._seed

    @seed.setter
    def seed(self, value: int) -> None:
        self._seed, self._count = _operator.index(value) % 2**64, 0

    def __call__(self) -> int:
        """The next 32 random bits."""
        self._count += 1
        return _derive_key(*divmod(self._seed, 2**32), self._count) % 2**32

    def advance(self, n: int) -> None:
        if _operator.index(n) < 0:
            raise ValueError("a generator can't go back")
        self._count += _operator.index(n)

    def clone(self) -> "RNG":
        return RNG(state=self.state)

    def get_state(self, *, cuda_stream: _Any = None) -> str:
        return f"rng1:{self._seed}:{self._count}"

    def set_state(self, value: _Any) -> None:
        version, *numbers = str(value).split(":")
        if version != "rng1" or len(numbers) != 2:
            raise ValueError(f"{value!r} is not the state of one of Feedline's generators")
        self._seed, self._count = map(int, numbers)

    state = property(get_state, set_state)

    def __repr__(self) -> str:
        return f"RNG(state={self.state!r})"


def get_default_rng() -> RNG:
    """This thread's generator, for calls with no `rng`."""
    if not hasattr(_defaults, "rng"):
        _defaults.rng = RNG()
    return _defaults.rng


def set_seed(seed: int) -> None:
    get_default_rng().seed = seed
