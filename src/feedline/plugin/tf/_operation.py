"""A pipeline as an operation that gives the next batch whenever it runs."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import tensorflow as tf

from feedline._frontend.pipeline import parse_pipeline
from feedline._ir.errors import refusal
from feedline.pipeline import Pipeline
from feedline.plugin.tf._outputs import spec_of
from feedline.plugin.tf._passes import Pass, checked_settings, citing_output

_mistake = functools.partial(refusal, "DALIIterator")

# An eager call has no graph to keep its place in, and would get the first batch every time.
_eager_steps: dict[Any, Callable[[], Any]] = {}


def serialize_pipeline(pipeline: Pipeline) -> bytes:
    """The `serialized_pipeline` that the operations take."""
    return pipeline.serialize()


def DALIIterator() -> Callable[..., list[Any]]:
    """Gives `DALIIteratorWrapper`."""
    return DALIIteratorWrapper


def DALIRawIterator() -> Callable[..., list[Any]]:
    """Gives the operation's form that takes a serialized pipeline first."""
    return _raw_operation


def _raw_operation(
    serialized_pipeline: bytes, shapes: Sequence[Any], dtypes: Sequence[tf.DType], **kwargs: Any
) -> list[Any]:
    if any(kwargs.get("sparse", ())):
        raise _mistake("the raw operation has no sparse outputs; use `DALIIterator`")
    depths = {x: kwargs.pop(f"{x[:3]}_prefetch_queue_depth", 2) for x in ("cpu_size", "gpu_size")}
    depth = depths if kwargs.pop("exec_separated", False) else depths["gpu_size"]
    return DALIIteratorWrapper(
        None,
        serialized_pipeline,
        shapes=shapes,
        dtypes=dtypes,
        prefetch_queue_depth=depth,
        **kwargs,
    )


def DALIIteratorWrapper(
    pipeline: Pipeline | None = None,
    serialized_pipeline: bytes | None = None,
    sparse: Sequence[bool] = [],
    shapes: Sequence[Any] = [],
    dtypes: Sequence[tf.DType] = [],
    batch_size: int = -1,
    prefetch_queue_depth: int | Mapping[str, int] = 2,
    exec_dynamic: bool | None = None,
    **kwargs: Any,
) -> list[Any]:
    """A tensor for each output, which holds the next batch whenever the operation runs.

    sparse: whether each output is a `tf.SparseTensor`, whose samples may differ in shape.
    shapes, dtypes: of each output, as for `DALIDataset`. Those left out are inferred.
    batch_size: by default the first extent of the first shape, or else the pipeline's.
    kwargs: the operation's `name`, and settings that replace the pipeline's unless they are -1.
    """
    name = kwargs.pop("name", None)
    if (pipeline is None) == (serialized_pipeline is None):
        raise _mistake("give either 'pipeline' or 'serialized_pipeline'")
    origin = pipeline or serialized_pipeline
    if serialized_pipeline is not None:
        graph, stored, _ = parse_pipeline(serialized_pipeline)
        pipeline = Pipeline(**stored)
        pipeline._internals.graph = graph
    assert pipeline is not None
    if batch_size == -1 and shapes and (first := tf.TensorShape(shapes[0])).rank:
        batch_size = first[0] or -1
    kwargs |= {"batch_size": batch_size, "prefetch_queue_depth": prefetch_queue_depth}
    changes = {x: y for x, y in kwargs.items() if y != -1}
    try:
        settings = checked_settings(pipeline, (), exec_dynamic=exec_dynamic, **changes)
        specs = _specs(pipeline, sparse, shapes, dtypes)
    except ValueError as error:
        raise _mistake(str(error)) from None
    step = _stepper(Pass(pipeline, settings, specs))
    with tf.init_scope():
        if tf.executing_eagerly():
            step = _eager_steps.setdefault((origin, repr(settings), tuple(specs)), step)
    types = [x for spec in specs for x in _components(spec)]
    with tf.device("/cpu:0"):
        flat = iter(tf.nest.flatten(tf.numpy_function(step, [], types, name=name)))
        return [
            tf.SparseTensor(next(flat), next(flat), next(flat))
            if isinstance(spec, tf.SparseTensorSpec)
            else tf.ensure_shape(next(flat), spec.shape)
            for spec in specs
        ]


def _specs(pipeline: Pipeline, *columns: Sequence[Any]) -> list[Any]:
    inferred, specs = pipeline.output_types(), []
    if max(map(len, columns)) > len(inferred):
        raise ValueError(f"more outputs are declared than the pipeline's {len(inferred)}")
    for number, (each, is_sparse, shape, dtype) in enumerate(zip_longest(inferred, *columns)):
        with citing_output(number, ValueError):
            # Scripts write () for a shape that they don't know.
            spec = spec_of(each, dtype, None if shape in ((), []) else shape)
        specs.append(tf.SparseTensorSpec(None, spec.dtype) if is_sparse else spec)
    return specs


def _components(spec: Any) -> list[tf.DType]:
    is_sparse = isinstance(spec, tf.SparseTensorSpec)
    return [tf.int64, spec.dtype, tf.int64] if is_sparse else [spec.dtype]


def _stepper(batches: Pass) -> Callable[[], Any]:
    lock = threading.Lock()  # several threads may run one session

    def step() -> Any:
        with lock:
            return list(next(batches))

    return step
