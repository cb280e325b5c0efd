"""Which part of a global batch each pipeline makes, and which devices get it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

_AXIS = "devices"


class Shards(NamedTuple):
    """How a sharding cuts the batch axis."""

    total: int
    of_device: dict[Any, int]
    """The shard of each device of this process. Replicas have the same one."""

    @classmethod
    def of(cls, sharding: Sharding) -> "Shards":
        if not isinstance(sharding, Sharding):
            raise ValueError(f"'sharding' must be a jax Sharding, not a {type(sharding).__name__}")
        sharding = of_first_axis(sharding)
        shape = (len(sharding.device_set),)
        (rows,) = sharding.shard_shape(shape)
        places = sharding.addressable_devices_indices_map(shape).items()
        return cls(shape[0] // rows, {x: (y[0].start or 0) // rows for x, y in places if y})

    @property
    def local(self) -> list[int]:
        """Those that this process makes, in the order of its pipelines."""
        return sorted(set(self.of_device.values()))

    def first_device(self, shard: int) -> Any:
        return next(device for device, each in self.of_device.items() if each == shard)


def of_first_axis(sharding: Sharding) -> Sharding:
    if isinstance(sharding, NamedSharding):
        return NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))
    return sharding


def device_id_of(device: Any) -> int:
    """The `device_id` that names it. A GPU has CUDA's number, as JAX may hold only some of them."""
    if device.platform == "gpu":
        return int(device.local_hardware_id)
    return jax.local_devices(backend=device.platform).index(device)


def gpu_named(device_id: int | None) -> Any:
    """That GPU. None leaves the choice to JAX, as when it has one GPU or none."""
    gpus = {device_id_of(each): each for each in jax.local_devices() if each.platform == "gpu"}
    if device_id is None:
        return None
    if device_id not in gpus and len(gpus) > 1:
        raise ValueError(f"'device_id' is {device_id}, but JAX has only the GPUs {sorted(gpus)}")
    return gpus.get(device_id)


def require_fit(array: np.ndarray) -> np.ndarray:
    """Refuse integers that JAX, which narrows them to 32 bits by default, would wrap around."""
    narrowed = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and narrowed != array.dtype and array.size:
        for value in (int(array.min()), int(array.max())):
            if not np.iinfo(narrowed).min <= value <= np.iinfo(narrowed).max:
                raise ValueError(f"{value} does not fit JAX's {narrowed}; set `jax_enable_x64`")
    return array


def across(devices: Sequence[Any]) -> Sharding:
    """One part of the first axis on each device."""
    return NamedSharding(Mesh(np.array(devices), (_AXIS,)), PartitionSpec(_AXIS))


def joined(parts: Sequence[Any], sharding: Sharding, shards: Shards) -> jax.Array:
    """The global array, from this process's parts of its first axis."""
    if len(kinds := {f"{each.dtype}{list(each.shape)}" for each in parts}) > 1:
        raise ValueError(f"the pipelines gave {' and '.join(sorted(kinds))}")
    rows, *others = parts[0].shape
    shape, part_of = (rows * shards.total, *others), dict(zip(shards.local, parts, strict=True))
    if isinstance(sharding, NamedSharding) and len(sharding.spec) > len(shape):
        raise ValueError(f"the sharding names {len(sharding.spec)} axes for the shape {shape}")
    sharding.shard_shape(shape)  # refuses an axis that does not divide
    pieces = [
        jax.device_put(part_of[shards.of_device[device]][(slice(None), *place[1:])], device)
        for device, place in sharding.addressable_devices_indices_map(shape).items()
        if place
    ]
    return jax.make_array_from_single_device_arrays(shape, sharding, pieces)
