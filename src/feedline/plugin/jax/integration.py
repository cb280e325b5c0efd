"""One tensor as a JAX array. The name is private in DALI too, but its users' scripts call it."""

import jax
import numpy as np

from feedline._storage.device_tensors import is_on_gpu
from feedline._storage.tensors import Tensor
from feedline.plugin.jax._placement import require_fit

__all__: list[str] = []


def _to_jax_array(dali_tensor: Tensor, copy: bool) -> jax.Array:
    """On the tensor's own device. Without `copy` the two may share memory."""
    if is_on_gpu(dali_tensor):
        if dali_tensor.dtype.numpy in (np.int64, np.uint64):
            require_fit(np.asarray(dali_tensor.as_cpu()))
        array = jax.dlpack.from_dlpack(dali_tensor)
        return array.copy() if copy else array
    host = require_fit(np.asarray(dali_tensor))
    return jax.device_put(host.copy() if copy else host, jax.devices("cpu")[0])
