"""The checked arguments of a pipeline, and which of them a serialized one stores."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import inf
from typing import Any

from feedline._codecs.jpeg.index import DEFAULT_MEMORY_LIMIT
from feedline._data.machine import cores_of_rank
from feedline._engine.backends import BACKENDS
from feedline._ir.errors import refusal, suggest
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.context import DEFAULT_MAX_IMAGE_PIXELS
from feedline._ops.schema import Argument


class StreamPolicy(enum.Enum):
    """For the hint `stream_policy`."""

    UNSPECIFIED = enum.auto()
    SINGLE = enum.auto()
    PER_BACKEND = enum.auto()
    PER_OPERATOR = enum.auto()


class OperatorConcurrency(enum.Enum):
    """For the hint `concurrency`."""

    UNSPECIFIED = enum.auto()
    NONE = enum.auto()
    BACKEND = enum.auto()
    FULL = enum.auto()


# They tune DALI's executor or memory, and change no result.
_HINTS: dict[str, type] = {
    **dict.fromkeys(("bytes_per_sample", "default_cuda_stream_priority", "max_streams"), int),
    **dict.fromkeys(("enable_memory_stats", "set_affinity"), bool),
    **dict.fromkeys(("exec_dynamic", "experimental_exec_dynamic"), bool),
    "concurrency": OperatorConcurrency,
    "stream_policy": StreamPolicy,
}
_MAX_THREADS = 4096
_MAX_PROCESSES = 1024
_MAX_QUEUE_DEPTH = 1024
_RANGES: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("batch_size", "max_image_pixels"), (1, inf)),
    **dict.fromkeys(("decoded_cache_limit", "index_memory_limit"), (0, inf)),
    **dict.fromkeys(("max_bad_samples", "output_ndim"), (0, inf)),
    **dict.fromkeys(("py_num_workers", "ray_actors"), (0, _MAX_PROCESSES)),
    "num_threads": (1, _MAX_THREADS),
    "prefetch_queue_depth": (1, _MAX_QUEUE_DEPTH),
}
_CHOICES = {
    "backend": tuple(BACKENDS),
    "on_error": ("raise", "replace"),
    "py_start_method": ("fork", "spawn", "forkserver"),
}
# A serialized pipeline's keywords. Those that suit only one machine are left out.
_STORED = """
    batch_size num_threads device_id seed exec_pipelined prefetch_queue_depth exec_async
    output_dtype output_ndim output_layout backend optimize max_image_pixels enable_checkpointing
    on_error max_bad_samples py_num_workers py_start_method shard_by_rank seed_per_shard
"""
_OWN_RAY_OPTIONS = {
    *("get_if_exists", "lifetime", "name"),
    *("max_concurrency", "max_pending_calls", "max_restarts", "max_task_retries"),
}

CPU_ONLY_DEVICE_ID = -99999


@dataclass(frozen=True)
class Settings:
    batch_size: int | None = None
    num_threads: int | None = None
    device_id: int | None = None
    seed: int | None = None
    exec_pipelined: bool = True
    prefetch_queue_depth: int | dict[str, int] = 2
    exec_async: bool = True
    output_dtype: int | list[int | None] | None = None
    output_ndim: int | list[int | None] | None = None
    output_layout: str | list[str | None] | None = None
    backend: str = "cpu"
    optimize: bool | None = None
    max_image_pixels: int = DEFAULT_MAX_IMAGE_PIXELS
    index_dir: str | None = None
    index_memory_limit: int = DEFAULT_MEMORY_LIMIT
    decoded_cache_limit: int | None = None
    enable_checkpointing: bool = False
    on_error: str = "raise"
    max_bad_samples: int = 100
    py_num_workers: int = 1
    py_start_method: str = "fork"
    shard_by_rank: bool = False
    seed_per_shard: bool = True
    ray_actors: int = 0
    ray_options: dict[str, Any] | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        try:
            settings = {name: _checked(name, x) for name, x in given.items() if x is not None}
        except ValueError as error:
            raise refusal("Pipeline", error) from None
        return cls(**{name: value for name, value in settings.items() if value is not None})

    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED.split()}

    @property
    def thread_count(self) -> int:
        """Here, or in each Ray actor."""
        if self.ray_actors:
            return self.num_threads or max(int((self.ray_options or {}).get("num_cpus") or 1), 1)
        return self.num_threads or cores_of_rank()

    @property
    def queue_sizes(self) -> tuple[int, int]:
        """Those of the CPU stage and of the GPU stage."""
        depth = self.prefetch_queue_depth if self.exec_pipelined else 1
        return (depth["cpu_size"], depth["gpu_size"]) if isinstance(depth, dict) else (depth, depth)

    @property
    def separates_queues(self) -> bool:
        runs_ahead = self.exec_pipelined and self.exec_async
        return runs_ahead and isinstance(self.prefetch_queue_depth, dict)

    @property
    def optimizes(self) -> bool:
        return self.backend != "interpreter" if self.optimize is None else self.optimize

    def declared_outputs(self, count: int) -> list[TensorType]:
        def spread(name: str) -> list[Any]:
            value = getattr(self, name)
            if isinstance(value, list) and len(value) != count:
                raise ValueError(f"{name!r} has {len(value)} values for {count} outputs")
            return value if isinstance(value, list) else [value] * count

        columns = map(spread, ("output_dtype", "output_ndim", "output_layout"))
        return [
            TensorType(
                None if dtype is None else DataType(dtype), PartialShape.dynamic(rank), layout
            )
            for dtype, rank, layout in zip(*columns, strict=True)
        ]


# Of a union, the first member is what one value must be.
_KINDS = {each.name: each.type for each in fields(Settings)} | _HINTS
NAMES = [*_KINDS, "py_callback_pickler", "checkpoint"]


def _checked(name: str, value: Any) -> Any:
    """The value to store, or None for the default."""
    if name not in NAMES:
        raise ValueError(f"there is no argument {name!r}.{suggest(name, NAMES)}")
    if name not in _KINDS:
        return None
    if name == "ray_options":
        return _checked_ray_options(value)
    if name == "prefetch_queue_depth" and isinstance(value, dict):
        return {stage: _one(name, value.get(stage)) for stage in ("cpu_size", "gpu_size")}
    if name.startswith("output_") and isinstance(value, list | tuple):
        return [None if each is None else _one(name, each) for each in value]
    checked = _one(name, value)
    return None if name in _HINTS else checked


def _one(name: str, value: Any) -> Any:
    kind = DataType if name == "output_dtype" else _KINDS[name]
    value = Argument(None, "", _CHOICES.get(name, ())).typed(name, kind).convert(value)
    if name in ("batch_size", "num_threads") and value == -1:
        return None
    if name in ("device_id", "seed") and value < 0:
        return None
    if name in _RANGES:
        least, most = _RANGES[name]
        if value < least:
            raise ValueError(f"{name!r} must be at least {least}, not {value}")
        if value > most:
            raise ValueError(f"{name!r} must be at most {most}")
    return value.value if isinstance(value, DataType) else value


def _checked_ray_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise ValueError(f"'ray_options' must be a dictionary, not a {type(options).__name__}")
    if own := _OWN_RAY_OPTIONS & options.keys():
        raise ValueError(f"'ray_options' can't have {min(own)!r}, as the pipeline runs its actors")
    cpus = options.get("num_cpus") or 0
    if not (isinstance(cpus, int | float) and 0 <= cpus <= _MAX_THREADS):
        raise ValueError(f"'num_cpus' in 'ray_options' must be a number up to {_MAX_THREADS}")
    return dict(options)
