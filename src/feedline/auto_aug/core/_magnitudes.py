"""Magnitude bins with a sign."""

from dataclasses import dataclass
from typing import Any

from feedline.auto_aug.core._draws import random_index
from feedline.data_node import DataNode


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
