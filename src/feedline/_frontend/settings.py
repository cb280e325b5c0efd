"""The checked arguments of a pipeline, and which of them a serialized one stores."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, fields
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
    output_dtype: Any = None
    output_ndim: Any = None
    output_layout: Any = None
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
        """A serialized pipeline's keywords. Those that suit only one machine are left out."""
        return {
            "batch_size": self.batch_size,
            "num_threads": self.num_threads,
            "device_id": self.device_id,
            "seed": self.seed,
            "exec_pipelined": self.exec_pipelined,
            "prefetch_queue_depth": self.prefetch_queue_depth,
            "exec_async": self.exec_async,
            "output_dtype": self.output_dtype,
            "output_ndim": self.output_ndim,
            "output_layout": self.output_layout,
            "backend": self.backend,
            "optimize": self.optimize,
            "max_image_pixels": self.max_image_pixels,
            "enable_checkpointing": self.enable_checkpointing,
            "on_error": self.on_error,
            "max_bad_samples": self.max_bad_samples,
            "py_num_workers": self.py_num_workers,
            "py_start_method": self.py_start_method,
            "shard_by_rank": self.shard_by_rank,
            "seed_per_shard": self.seed_per_shard,
        }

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


NAMES = [
    *(each.name for each in fields(Settings)),
    *_HINTS,
    "py_callback_pickler",
    "checkpoint",
]


def _checked(name: str, value: Any) -> Any:
    """The value to store, or None for the default."""

    def read(kind: type, given: Any = value, **rules: Any) -> Any:
        return Argument(None, "", name=name, kind=kind, **rules).convert(given)

    def count(least: int, most: int, given: Any = value) -> int:
        if (number := read(int, given, minimum=least)) > most:
            raise ValueError(f"{name!r} must be at most {most}")
        return number

    if name not in NAMES:
        raise ValueError(f"there is no argument {name!r}.{suggest(name, NAMES)}")
    if name in _HINTS:
        read(_HINTS[name])
    if name in ("batch_size", "num_threads") and read(int) == -1:
        return None
    if name == "num_threads":
        return count(1, _MAX_THREADS)
    if name in ("device_id", "seed"):
        return read(int) if read(int) >= 0 else None
    if name == "prefetch_queue_depth":
        if isinstance(value, dict):
            return {x: count(1, _MAX_QUEUE_DEPTH, value.get(x)) for x in ("cpu_size", "gpu_size")}
        return count(1, _MAX_QUEUE_DEPTH)
    if name in ("batch_size", "max_image_pixels"):
        return read(int, minimum=1)
    if name in ("exec_pipelined", "exec_async", "optimize", "enable_checkpointing"):
        return read(bool)
    if name in ("shard_by_rank", "seed_per_shard"):
        return read(bool)
    if name == "ray_options":
        return _checked_ray_options(value)
    if name == "on_error":
        return read(str, choices=("raise", "replace"))
    if name in ("index_memory_limit", "decoded_cache_limit", "max_bad_samples"):
        return read(int, minimum=0)
    if name in ("py_num_workers", "ray_actors"):
        return count(0, _MAX_PROCESSES)
    if name == "py_start_method":
        return read(str, choices=("fork", "spawn", "forkserver"))
    if name == "index_dir":
        return read(str)
    if name == "backend":
        return read(str, choices=tuple(BACKENDS))
    if name.startswith("output_"):

        def one(each: Any) -> Any:
            if each is None or name == "output_layout":
                return each and read(str, each)
            return (
                read(DataType, each).value if name == "output_dtype" else read(int, each, minimum=0)
            )

        return list(map(one, value)) if isinstance(value, list | tuple) else one(value)
    return None


def _checked_ray_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise ValueError(f"'ray_options' must be a dictionary, not a {type(options).__name__}")
    if own := _OWN_RAY_OPTIONS & options.keys():
        raise ValueError(f"'ray_options' can't have {min(own)!r}, as the pipeline runs its actors")
    cpus = options.get("num_cpus") or 0
    if not (isinstance(cpus, int | float) and 0 <= cpus <= _MAX_THREADS):
        raise ValueError(f"'num_cpus' in 'ray_options' must be a number up to {_MAX_THREADS}")
    return dict(options)
