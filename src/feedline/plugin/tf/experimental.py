"""A dataset whose pipeline takes other datasets as its inputs."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import tensorflow as tf

from feedline._ir.errors import refusal
from feedline._ir.tensor_type import DataType
from feedline.pipeline import Pipeline
from feedline.plugin.tf._dataset import DALIDataset
from feedline.plugin.tf._passes import Feeds, fed_sources

__all__ = ["DALIDatasetWithInputs", "Input"]


@dataclass
class Input:
    """A dataset for an external source. None takes a setting from that source.

    layout: the axis labels of a sample.
    batch: whether each element is a batch, and not one sample.
    """

    dataset: tf.data.Dataset
    _: KW_ONLY
    layout: str | None = None
    batch: bool | None = False


class DALIDatasetWithInputs(DALIDataset):
    """A `DALIDataset` that feeds external sources from datasets, and ends with the shortest.

    input_datasets: for the `name` of each external source, an `Input` or a dataset of samples.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        output_dtypes: Any = None,
        output_shapes: Any = None,
        fail_on_device_mismatch: bool = True,
        *,
        input_datasets: Mapping[str, Any] | None = None,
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
        if not isinstance(input_datasets, Mapping | None):
            raise _mistake("'input_datasets' must be a dictionary from names to datasets")
        if input_datasets and not tf.executing_eagerly():
            raise _mistake("'input_datasets' needs eager mode; make it outside `tf.function`")
        self._given = {x: _as_input(x, y) for x, y in (input_datasets or {}).items()}
        self._input_names = self._given.keys()
        super().__init__(
            pipeline,
            output_dtypes,
            output_shapes,
            fail_on_device_mismatch,
            batch_size=batch_size,
            num_threads=num_threads,
            device_id=device_id,
            exec_separated=exec_separated,
            exec_dynamic=exec_dynamic,
            prefetch_queue_depth=prefetch_queue_depth,
            cpu_prefetch_queue_depth=cpu_prefetch_queue_depth,
            gpu_prefetch_queue_depth=gpu_prefetch_queue_depth,
            dtypes=dtypes,
            shapes=shapes,
        )

    def _feeder(self, pipeline: Pipeline, batch_size: int) -> Callable[[], Feeds | None]:
        inputs, texts = {}, set()
        for name, source in fed_sources(pipeline).items():
            given, declared = self._given[name], source.node.types[0]
            if given.layout and declared.layout and given.layout != declared.layout:
                layouts = f"{given.layout!r}, but its source has {declared.layout!r}"
                raise _mistake(f"the input {name!r} has the layout {layouts}")
            inputs[name] = replace(given, batch=source.batch) if given.batch is None else given
            if declared.dtype is DataType.STRING:
                texts.add(name)

        def feeds() -> Feeds:
            columns = [_batches(y, batch_size, x in texts) for x, y in inputs.items()]
            return (dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=False))

        return feeds if inputs else lambda: None


def _mistake(problem: str) -> Exception:
    return refusal("DALIDatasetWithInputs", problem)


def _as_input(name: str, given: Any) -> Input:
    wrapped = given if isinstance(given, Input) else Input(given)
    if not isinstance(getattr(wrapped.dataset, "element_spec", None), tf.TensorSpec):
        raise _mistake(f"the input {name!r} must be a tf.data.Dataset of single tensors")
    return wrapped


def _batches(given: Input, size: int, is_text: bool) -> Iterator[tuple[Any, str | None]]:
    """TensorFlow's strings are bytes, such as a file's, unless the source declares text."""
    elements = given.dataset.as_numpy_iterator()
    batches = elements if given.batch else _grouped(elements, size)
    for batch in batches:
        if given.dataset.element_spec.dtype == tf.string:
            batch = [x.decode(errors="surrogateescape") if is_text else x for x in batch]
        yield batch, given.layout


def _grouped(samples: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while len(batch := list(itertools.islice(samples, size))) == size:
        yield batch
    if batch:
        advice = "batch the input, and give it as `Input(dataset, batch=True)`, to keep them"
        warnings.warn(f"the last {len(batch)} samples fill no batch; {advice}", stacklevel=1)
