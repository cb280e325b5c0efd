"""One pass over a pipeline's data. Each runs its own copy, so that none disturbs another."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf

from feedline._frontend.building import Internals
from feedline._frontend.settings import Settings
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Node
from feedline._ops.readers.external_source import ExternalSource
from feedline._ops.registry import operator_class
from feedline.pipeline import Pipeline
from feedline.plugin.tf import _outputs

Feeds = Iterator[Mapping[str, tuple[Any, str | None]]]
"""For each iteration, the data and the layout of each input."""


def fed_sources(pipeline: Pipeline) -> dict[str, ExternalSource]:
    """The nodes that wait for `feed_input`."""

    def is_fed(node: Node) -> bool:
        is_external = issubclass(operator_class(node.op), ExternalSource)
        return is_external and node.attributes.get("source") is None

    nodes = filter(is_fed, Pipeline._analysed(pipeline).nodes)
    return {str(node.name): operator_class(node.op)(node) for node in nodes}  # type: ignore[misc]


def checked_settings(pipeline: Any, inputs: Collection[str], **changes: Any) -> Settings:
    """The settings of the copies. It refuses a pipeline that a copy could not stand in for."""
    if not isinstance(pipeline, Pipeline):
        hint = "; call it to make one" if callable(pipeline) else ""
        raise ValueError(f"needs a Pipeline, not a {type(pipeline).__name__}{hint}")
    if type(pipeline).iter_setup is not Pipeline.iter_setup:
        raise ValueError("can't call `iter_setup`; give each external source a 'source'")
    fed = fed_sources(pipeline)
    if unknown := set(inputs) - fed.keys():
        raise ValueError(f"{min(unknown)!r} is none of the pipeline's inputs, {list(fed)}")
    if unfed := fed.keys() - inputs:
        ways = "a 'source', or a dataset through `experimental.DALIDatasetWithInputs`"
        raise ValueError(f"nothing feeds the input {min(unfed)!r}; give it {ways}")
    return Settings.of(asdict(pipeline._internals.settings) | changes)


@contextlib.contextmanager
def citing_output(number: int, error_type: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise error_type(f"output {number} {error}") from None


class Pass(Pipeline):
    """An iterator, and no generator, as one failed batch would end that in silence."""

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        specs: Sequence[Any],
        feeds: Feeds | None = None,
    ) -> None:
        original = pipeline._internals
        self._internals = Internals(settings, original.pickler, original.checkpoint)
        self._internals.graph = Pipeline._defined(pipeline)
        self._specs, self._feeds = specs, feeds
        self._feed_error: str | None = None

    def iter_setup(self) -> None:
        if self._feeds is None:
            return
        if self._feed_error is None:
            try:
                for name, (data, layout) in next(self._feeds).items():
                    self.feed_input(name, data, layout)
                return
            except StopIteration:
                raise
            except Exception as error:  # the inputs may now be out of step, so it is final
                self._feed_error = str(error)
        raise PipelineError(f"an input dataset failed: {self._feed_error}")

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> tuple[np.ndarray, ...]:
        """An array for each dense output, and three for each sparse one."""
        try:
            batches = self.run()
        except PipelineError:
            # Python's exit stops the workers, while TensorFlow may still be prefetching.
            is_exit = not threading.main_thread().is_alive()
            if is_exit and Pipeline._executor(self).workers.stopping:
                raise StopIteration from None
            raise
        arrays: list[np.ndarray] = []
        for number, (batch, spec) in enumerate(zip(batches, self._specs, strict=True)):
            with citing_output(number, PipelineError):
                if isinstance(spec, tf.SparseTensorSpec):
                    arrays += _outputs.sparse(batch.as_cpu(), spec.dtype)
                else:
                    arrays.append(_outputs.dense(batch.as_cpu(), spec))
        # TensorFlow may keep the memory. The pool reuses none that is held, but a source may.
        pool = Pipeline._executor(self).resources.pool
        return tuple(each if pool.lent(each) else each.copy() for each in arrays)
