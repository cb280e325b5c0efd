"""Iterators that give JAX arrays."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError(
        'feedline.plugin.jax needs JAX: pip install "feedline[jax]"', name="jax"
    )

from feedline.plugin.jax import fn
from feedline.plugin.jax.iterator import DALIGenericIterator, data_iterator

__all__ = ["DALIGenericIterator", "data_iterator", "fn"]
