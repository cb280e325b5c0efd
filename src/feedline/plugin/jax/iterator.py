"""The iterator for JAX, and the decorator that makes one with a pipeline for each shard."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from feedline._frontend.decorator import pipeline_def
from feedline._frontend.gpu import owed_to_gpu
from feedline._frontend.settings import Settings
from feedline._ir.errors import PipelineError, refusal
from feedline._ir.tensor_type import ENCODED_TYPES, DataType
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.tensors import TensorList
from feedline.pipeline import Pipeline
from feedline.plugin.base_iterator import LastBatchPolicy, _BaseIterator
from feedline.plugin.jax import _placement
from feedline.plugin.jax._placement import Shards

__all__ = ["DALIGenericIterator", "data_iterator", "default_num_threads_value"]

_mistake = functools.partial(refusal, "data_iterator")


class DALIGenericIterator(_BaseIterator):
    """Gives, at each step, one dictionary of JAX arrays. Their memory is never reused while held.

    sharding: makes each array a global one. It needs a pipeline for each part of the batch axis
        that this process holds, in order. Without it, the batches of several pipelines are
        stacked along a new first axis, as `jax.pmap` takes them: one on each local device, if
        there are enough.
    pmap_compatible: whether a sole pipeline's batches get that axis too.

    The other arguments are those of the PyTorch iterator, but the policy can't be PARTIAL.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str] | None = None,
        size: float = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Sharding | None = None,
        pmap_compatible: bool | None = None,
        *,
        _devices: Sequence[Any] | None = None,
    ) -> None:
        self._peek_lock = threading.RLock()  # `clu` peeks from another thread
        pipelines = self._listed(pipelines)
        self._name_outputs(pipelines, output_map)
        if last_batch_policy is LastBatchPolicy.PARTIAL:
            raise self._mistake("JAX needs batches of one size, so use FILL or DROP, not PARTIAL")
        if sharding is not None and pmap_compatible:
            raise self._mistake("'sharding' and 'pmap_compatible' can't be given together")
        self.__stacks = sharding is None and (len(pipelines) > 1 or bool(pmap_compatible))
        spreads = self.__stacks and len(pipelines) <= jax.local_device_count()
        if sharding is None and (spreads or _devices):
            sharding = _placement.across(_devices or _devices_for(pipelines))
        self.__sharding = sharding
        try:
            self.__shards = None if sharding is None else Shards.of(sharding)
        except ValueError as error:
            raise self._mistake(str(error)) from None
        if self.__shards and len(self.__shards.local) != len(pipelines):
            counts = f"{len(pipelines)} pipelines for {len(self.__shards.local)} parts of the batch"
            raise self._mistake(f"there are {counts} on this process's devices")
        super().__init__(
            pipelines,
            size,
            reader_name,
            auto_reset,
            None,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )
        # Without a sharding, a GPU output that the CPU made goes to its pipeline's own GPU.
        owed, gpu = owed_to_gpu(Pipeline._executor(pipelines[0])), None
        if sharding is None and not self.__stacks and any(owed):
            try:
                gpu = _placement.gpu_named(pipelines[0]._internals.settings.device_id)
            except ValueError as error:
                raise self._mistake(str(error)) from None
        self.__targets = [gpu if each else None for each in owed]

    def __next__(self) -> dict[str, Any]:
        return self._take_step(self._arrays)

    def _arrays(self, step: Sequence[Sequence[TensorList]]) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for name, target, *batches in zip(self.output_map, self.__targets, *step, strict=True):
            try:
                if batches[0].dtype in ENCODED_TYPES or self._comes_as_list(name, batches):
                    arrays[name] = self.__list(batches, target)
                else:
                    arrays[name] = self._array(list(map(_unshared, self._pipes, batches)), target)
            except (RuntimeError, ValueError) as error:
                raise PipelineError(f"the output {name!r}: {error}") from None
        return arrays

    def __list(self, batches: Sequence[TensorList], target: Any) -> list[Any]:
        """This process's samples, each on its shard's device. Stacked batches give a list each."""
        shards = self.__shards
        devices = map(shards.first_device, shards.local) if shards else [target] * len(batches)
        parts = list(map(_samples, batches, devices))
        return parts if self.__stacks else [each for part in parts for each in part]

    def _array(self, parts: list[Any], target: Any, is_flat: bool = False) -> Any:
        if self.__sharding is None or self.__shards is None:
            if is_flat:
                return np.concatenate(parts)
            return jax.numpy.stack(parts) if self.__stacks else jax.device_put(parts[0], target)
        parts = [each[None] for each in parts] if self.__stacks else parts
        sharding = _placement.of_first_axis(self.__sharding) if is_flat else self.__sharding
        return _placement.joined(parts, sharding, self.__shards)


def _devices_for(pipelines: Sequence[Pipeline]) -> list[Any]:
    """Those that the pipelines name, if each names another. Otherwise the first ones."""
    local = {_placement.device_id_of(each): each for each in jax.local_devices()}
    named = [local.get(-1 if each.device_id is None else each.device_id) for each in pipelines]
    is_distinct = None not in named and len(set(named)) == len(named)
    return named if is_distinct else jax.local_devices()[: len(pipelines)]


def _samples(batch: TensorList, device: Any) -> list[Any]:
    batch = batch.as_cpu()
    if batch.dtype in ENCODED_TYPES:
        return list(batch)
    return jax.device_put(
        [_placement.require_fit(np.array(each)) for each in batch.samples], device
    )


def _unshared(pipeline: Pipeline, batch: TensorList) -> Any:
    """JAX may keep the memory that it is given, and assumes that it never changes."""
    if isinstance(batch, TensorListGPU):
        if batch.dtype is DataType.BFLOAT16:
            return jax.dlpack.from_dlpack(batch._as_int16()).view(jax.numpy.bfloat16)
        dtype = batch.dtype.numpy
        if dtype.kind in "iu" and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            _placement.require_fit(batch.as_cpu().as_array())
        return jax.dlpack.from_dlpack(batch)
    array = _placement.require_fit(batch.as_array())
    # The pool reuses nothing that is held. Other memory may be an external source's own.
    return array if Pipeline._executor(pipeline).resources.pool.lent(array) else array.copy()


def data_iterator(
    pipeline_fn: Callable[..., Any] | None = None,
    output_map: Sequence[str] | None = None,
    size: float = -1,
    reader_name: str | None = None,
    auto_reset: str | bool | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Sharding | None = None,
    devices: Sequence[Any] | None = None,
    pmap_compatible: bool | None = None,
) -> Any:
    """Decorate a function that defines a graph, so that calling it gives a `DALIGenericIterator`.

    The call takes the function's arguments, `Pipeline`'s, and `checkpoints` from an iterator.

    With `sharding`, or with this process's `devices` for `jax.pmap`, each part of the batch axis
    gets a pipeline. The function must then take `shard_id` and `num_shards`, and `batch_size`
    counts the samples of all shards.
    """
    epochs = size, reader_name, auto_reset, last_batch_padded, last_batch_policy
    arguments = output_map, *epochs, prepare_first_batch
    decorate = _decorator(DALIGenericIterator, arguments, sharding, devices, pmap_compatible)
    return decorate if pipeline_fn is None else decorate(pipeline_fn)


def default_num_threads_value() -> int:
    """The threads of a sole pipeline that is given no `num_threads`."""
    return Settings().thread_count


def _decorator(
    kind: type[DALIGenericIterator],
    arguments: Sequence[Any],
    sharding: Sharding | None,
    devices: Sequence[Any] | None,
    pmap_compatible: bool | None,
) -> Callable[..., Any]:
    """`arguments` are the iterator's, from `output_map` to `prepare_first_batch`."""
    if sharding is not None and devices is not None:
        raise _mistake("'sharding' and 'devices' can't be given together")
    if devices is not None and not len(devices):
        raise _mistake("'devices' is empty")

    def decorate(define: Callable[..., Any]) -> Callable[..., DALIGenericIterator]:
        @functools.wraps(define)
        def make_iterator(
            *inputs: Any, checkpoints: Sequence[bytes] | None = None, **given: Any
        ) -> DALIGenericIterator:
            takes_device = "device_id" in inspect.signature(define).parameters
            calls = [given]
            if takes_device:
                calls = [{"device_id": _placement.device_id_of(jax.local_devices()[0])} | given]
            if sharding is not None or devices is not None:
                calls = _for_each_shard(define, given, _shards(sharding, devices or ()))
            if checkpoints is not None:
                if len(checkpoints) != len(calls):
                    raise _mistake(f"has {len(checkpoints)} checkpoints for {len(calls)} pipelines")
                calls = [x | {"checkpoint": y} for x, y in zip(calls, checkpoints, strict=True)]
            pipelines = [pipeline_def(define)(*inputs, **each) for each in calls]
            stacks = devices is not None if pmap_compatible is None else pmap_compatible
            placement: dict[str, Any] = {"sharding": sharding, "pmap_compatible": stacks}
            return kind(pipelines, *arguments, **placement, _devices=devices)

        return make_iterator

    return decorate


def _shards(sharding: Sharding | None, devices: Sequence[Any]) -> Shards:
    if sharding is not None:
        try:
            return Shards.of(sharding)
        except ValueError as error:
            raise _mistake(str(error)) from None
    if not set(devices) <= set(jax.local_devices(backend=devices[0].platform)):
        raise _mistake("'devices' must be this process's own; a 'sharding' may span processes")
    first = jax.process_index() * len(devices)
    numbered = {device: number for number, device in enumerate(devices, first)}
    return Shards(jax.process_count() * len(devices), numbered)


def _for_each_shard(
    define: Callable[..., Any], given: dict[str, Any], shards: Shards
) -> list[dict[str, Any]]:
    """The arguments of each pipeline of this process."""
    if taken := given.keys() & {"device_id", "num_shards", "shard_id"}:
        raise _mistake(f"{min(taken)!r} follows from 'sharding' or 'devices', so leave it out")
    settings = Settings.of({x: given.get(x) for x in ("batch_size", "num_threads", "seed")})
    if settings.batch_size is None or settings.batch_size % shards.total:
        found = settings.batch_size
        raise _mistake(f"'batch_size' must be a multiple of the {shards.total} shards, not {found}")
    shared = given | {
        "batch_size": settings.batch_size // shards.total,
        "num_shards": shards.total,
        "num_threads": settings.num_threads or max(settings.thread_count // len(shards.local), 1),
    }
    # Shards should not all draw alike. A function that takes the seed may rely on its being equal.
    seed = None if "seed" in inspect.signature(define).parameters else settings.seed
    calls = []
    for shard in shards.local:
        device_id = _placement.device_id_of(shards.first_device(shard))
        own_seed = {} if seed is None else {"seed": seed + shard}
        calls.append(shared | {"shard_id": shard, "device_id": device_id} | own_seed)
    return calls
