"""A pipeline as a `tf.data.Dataset`."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf
from packaging.version import Version

from feedline._ir.errors import refusal
from feedline.pipeline import Pipeline
from feedline.plugin.tf._outputs import spec_of
from feedline.plugin.tf._passes import Feeds, Pass, checked_settings, citing_output

MIN_TENSORFLOW_VERSION = Version("2.18.1")  # the first that allows NumPy 2 and ml_dtypes 0.5


def dataset_compatible_tensorflow() -> bool:
    """Whether the installed TensorFlow is new enough."""
    return Version(tf.__version__) >= MIN_TENSORFLOW_VERSION


def dataset_options() -> tf.data.Options:
    """The options that every `DALIDataset` has."""
    options = tf.data.Options()
    # TensorFlow would keep every nth batch, and so lose data of a reader that has its own shard.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.FAIL
    return options


class DALIDataset(tf.data.Dataset):
    """The batches of `pipeline.run()`, in host memory. It ends only if an external source does.

    Each pass over it runs a new copy of the pipeline from the start.

    output_dtypes: a `tf.DType` for each output, in tuples and dictionaries nested as the elements
        shall be. By default they are inferred, and nested as the pipeline returns them.
    output_shapes: shapes with the batch axis, nested alike. Axes of length 1 are dropped or added
        to fit them. None stands for the inferred shape.
    batch_size, num_threads, device_id, prefetch_queue_depth: replace the pipeline's own.
    exec_separated: take `cpu_prefetch_queue_depth` and `gpu_prefetch_queue_depth` as the depths.
    fail_on_device_mismatch, exec_dynamic: hints, which change no result.
    dtypes, shapes: older names of `output_dtypes` and `output_shapes`.
    """

    _input_names: Collection[str] = ()

    def __init__(
        self,
        pipeline: Pipeline,
        output_dtypes: Any = None,
        output_shapes: Any = None,
        fail_on_device_mismatch: bool = True,
        *,
        batch_size: int = 1,
        num_threads: int = 4,
        device_id: int | None = 0,
        exec_separated: bool = False,
        exec_dynamic: bool | None = False,
        prefetch_queue_depth: int = 2,
        cpu_prefetch_queue_depth: int = 2,
        gpu_prefetch_queue_depth: int = 2,
        dtypes: Any = None,
        shapes: Any = None,
    ) -> None:
        mistake = functools.partial(refusal, type(self).__name__)
        depths = {"cpu_size": cpu_prefetch_queue_depth, "gpu_size": gpu_prefetch_queue_depth}
        try:
            settings = checked_settings(
                pipeline,
                self._input_names,
                batch_size=batch_size,
                num_threads=num_threads,
                device_id=device_id,
                prefetch_queue_depth=depths if exec_separated else prefetch_queue_depth,
                exec_dynamic=exec_dynamic,
            )
            if settings.batch_size is None:
                raise ValueError("'batch_size' must be at least 1")
            dtypes = _either("dtypes", output_dtypes, dtypes)
            shapes = _either("shapes", output_shapes, shapes)
            numbers, specs = _signature(pipeline, dtypes, shapes)
        except ValueError as error:
            raise mistake(str(error)) from None
        if batch_size == 1 and (own := pipeline.max_batch_size) not in (None, 1):
            problem = f"the dataset's 'batch_size', 1 by default, replaces the pipeline's {own}"
            warnings.warn(problem, stacklevel=2)
        feeds = self._feeder(pipeline, batch_size)
        with tf.device("/cpu:0"):  # scripts ask for a GPU, where no Python function can run
            flat = tf.data.Dataset.from_generator(
                lambda: Pass(pipeline, settings, specs, feeds()), output_signature=tuple(specs)
            )
            nested = flat.map(lambda *outputs: tf.nest.map_structure(outputs.__getitem__, numbers))
            self._batches = nested.with_options(dataset_options())
            super().__init__(self._batches._variant_tensor)

    @property
    def element_spec(self) -> Any:
        return self._batches.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._batches]

    def _feeder(self, pipeline: Pipeline, batch_size: int) -> Callable[[], Feeds | None]:
        return lambda: None


def _either(name: str, new: Any, old: Any) -> Any:
    if new is not None and old is not None:
        raise ValueError(f"{name!r} is an older name of 'output_{name}', so give only one")
    return old if new is None else new


def _signature(pipeline: Pipeline, dtypes: Any, shapes: Any) -> tuple[Any, list[tf.TensorSpec]]:
    """The outputs' numbers, nested as the elements are, and the spec of each output."""
    inferred, names = pipeline.output_types(), Pipeline._output_names(pipeline)
    if isinstance(dtypes, tf.DType):
        dtypes, shapes = (dtypes,), (shapes,)
    if dtypes is None:
        dtypes = dict.fromkeys(names) if names else (None,) * len(inferred)
        is_nested = isinstance(shapes, tuple | list) and not all(map(_is_extent, shapes))
        dtypes = dtypes if names or len(inferred) > 1 or is_nested else None
    declared: list[tuple[Any, Any, Any]] = []

    def numbered(dtype: Any, shape: Any, key: Any = None) -> Any:
        if not isinstance(dtype, Mapping | tuple | list):
            declared.append((key, dtype, shape))
            return len(declared) - 1
        parts = _parts(dtype)
        shape_of = dict.fromkeys(parts) if shape is None else _parts(shape)
        if shape_of.keys() != parts.keys():
            raise ValueError(
                f"'output_shapes' must be nested as the types are: {shape} for {dtype}"
            )
        numbers = {x: numbered(parts[x], shape_of[x], x) for x in parts}
        if isinstance(dtype, Mapping):
            return numbers
        return getattr(dtype, "_make", tuple)(numbers.values())

    nest = numbered(dtypes, shapes)
    if len(declared) != len(inferred):
        raise ValueError(f"'output_dtypes' has {len(declared)} types for {len(inferred)} outputs")
    order = _order(names, [key for key, _, _ in declared])
    specs = {}
    for number, (_, dtype, shape) in zip(order, declared, strict=True):
        with citing_output(number, ValueError):
            specs[number] = spec_of(inferred[number], dtype, shape)
    return tf.nest.map_structure(order.__getitem__, nest), [specs[x] for x in sorted(specs)]


def _is_extent(value: Any) -> bool:
    return value is None or isinstance(value, int)


def _parts(nest: Any) -> dict[Any, Any]:
    if isinstance(nest, Mapping):
        return dict(nest)
    return dict(enumerate(nest)) if isinstance(nest, tuple | list) else {}


def _order(names: list[str] | None, keys: list[Any]) -> list[int]:
    """Keys that name an output of the pipeline take it. The others take the rest in order."""
    named = {x: names.index(y) for x, y in enumerate(keys) if names and y in names}
    if len(set(named.values())) < len(named):
        raise ValueError("'output_dtypes' names one output twice")
    rest = (number for number in range(len(keys)) if number not in named.values())
    return [named[place] if place in named else next(rest) for place in range(len(keys))]
