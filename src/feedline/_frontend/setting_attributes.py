"""A pipeline's settings as its attributes."""

from collections.abc import Callable
from typing import Any

from feedline._frontend.settings import CPU_ONLY_DEVICE_ID, Settings


def _setting(read: Callable[[Settings], Any]) -> Any:
    """A read-only property. Subclasses often store the value they were given, which may pass."""

    def get(pipeline: Any) -> Any:
        return read(pipeline._pipeline_settings)

    def restate(pipeline: Any, value: Any) -> None:
        if not hasattr(pipeline, "_pipeline_settings"):
            raise AttributeError("pass this setting to `Pipeline.__init__` before storing it")
        if get(pipeline) != (None if value in (-1, CPU_ONLY_DEVICE_ID) else value):
            raise AttributeError(f"this setting is {get(pipeline)!r}; only the constructor sets it")

    return property(get, restate)


class SettingAttributes:
    _pipeline_settings: Settings

    batch_size = max_batch_size = _setting(lambda settings: settings.batch_size)
    num_threads = _setting(lambda settings: settings.thread_count)
    device_id = _setting(lambda settings: settings.device_id)
    seed = _setting(lambda settings: settings.seed)
    prefetch_queue_depth = _setting(lambda settings: settings.prefetch_queue_depth)
    cpu_queue_size = _setting(lambda settings: settings.queue_sizes[0])
    gpu_queue_size = _setting(lambda settings: settings.queue_sizes[1])
    exec_pipelined = _setting(lambda settings: settings.exec_pipelined)
    exec_async = _setting(lambda settings: settings.exec_async)
    py_num_workers = _setting(lambda settings: settings.py_num_workers)
    py_start_method = _setting(lambda settings: settings.py_start_method)
    exec_separated = _setting(lambda settings: isinstance(settings.prefetch_queue_depth, dict))
