"""Runs the pipeline for the references that reach the main process."""

import functools
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.utils.data

from feedline._data.external import FedSource
from feedline._engine.workers import detached
from feedline._frontend.pipeline import batches_in
from feedline._ir.errors import PipelineError, refusal
from feedline._storage.tensors import TensorList
from feedline.pipeline import Pipeline
from feedline.plugin.pytorch._iterators import as_dense, deliveries
from feedline.plugin.pytorch.experimental.proxy._references import Call, Proxy, Reference, replaced

_mistake = functools.partial(refusal, "DALIServer")


class _Run:
    """One batch of the pipeline. Only its calls hold it, so it goes when they do."""

    outputs: Sequence[TensorList] | None = None
    error: Exception | None = None


class DALIServer:
    """Runs a pipeline on the samples that a dataset gives to `proxy`.

    pipeline: its inputs are the external sources that have a `name` and no `source`.
    deterministic: whether batches must run in the loader's order. They always do, at no cost.
    """

    def __init__(self, pipeline: Pipeline, deterministic: bool = False) -> None:
        if not isinstance(pipeline, Pipeline):
            raise _mistake(f"needs a Pipeline, not a {type(pipeline).__name__}")
        self._pipeline, self._cursor = pipeline, Pipeline._cursor(pipeline)
        self._executor, sources = self._cursor.executor, self._cursor.sources.items()
        self._sources = {name: each for name, each in sources if isinstance(each, FedSource)}
        if not self._sources:
            raise _mistake("the pipeline needs an input: `fn.external_source(name=...)`")
        self._deliveries = deliveries(pipeline)
        self._proxy = Proxy(uuid.uuid4().hex, tuple(self._sources), pipeline.num_outputs)
        # Runs are numbered as the pipeline counts its batches, so Ctrl-C can't mispair them.
        self._runs: weakref.WeakValueDictionary[int, _Run] = weakref.WeakValueDictionary()
        self._fed_count = 0
        self._is_feeding = False
        self._lock = threading.RLock()

    @property
    def proxy(self) -> Proxy:
        """The transform for the dataset. It can be pickled, and called in any process.

        It takes one sample for each input by name, or a sole input by position, and returns a
        reference to each output.
        """
        return self._proxy

    def produce_data(self, obj: Any) -> Any:
        """The object with a tensor for each of this server's references, at any depth."""
        self._submit(obj)
        return replaced(obj, self._data_of)

    def start_thread(self) -> None:
        """Check that the pipeline can run. Its own workers are the only threads."""
        self._executor.check_usable()

    def stop_thread(self) -> None:
        """Finish the batches that were begun, and free those that nobody waits for."""
        with self._lock:
            while self._has_begun() and not (self._is_feeding or self._executor.workers.stopping):
                self._take()

    def __enter__(self) -> "DALIServer":
        self.start_thread()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_thread()

    def _submit(self, obj: Any) -> None:
        """Start on the references in the object: each collated batch, then the loose samples."""
        found: list[Reference] = []

        def note(reference: Reference) -> Reference:
            found.append(reference)
            return reference

        replaced(obj, note)
        ours = [each for each in found if self._owns(each)]
        loose = [each.calls[0] for each in ours if not each.is_batch]
        most = self._executor.resources.batch_size
        with self._lock:
            for calls in (*(each.calls for each in ours if each.is_batch), loose):
                waiting = [call for call in dict.fromkeys(calls) if call.run is None]
                for start in range(0, len(waiting), most):
                    self._feed(waiting[start : start + most])

    def _owns(self, reference: Reference) -> bool:
        return reference.calls[0].server == self._proxy.server

    def _feed(self, calls: Sequence[Call]) -> None:
        self._executor.check_usable()
        if self._is_feeding:
            raise PipelineError("the server was interrupted between two inputs; make a new one")
        # All inputs are checked before any is fed, or a refused one would put them out of step.
        batches = {
            name: source._batch([call.inputs[name] for call in calls], 0, None, copies=False)
            for name, source in self._sources.items()
        }
        run, number = _Run(), max(self._fed_count, self._cursor.state.taken)
        self._is_feeding = True
        for name, batch in batches.items():
            self._pipeline.feed_input(name, batch)
        self._runs[number], self._fed_count, self._is_feeding = run, number + 1, False
        for row, call in enumerate(calls):
            call.run, call.row, call.inputs = run, row, {}
        self._pipeline.schedule_run()

    def _has_begun(self) -> bool:
        return self._cursor.state.taken < self._fed_count

    def _take(self) -> None:
        """Give the pipeline's next batch, or its error, to the run that it belongs to."""
        if not self._cursor.wait(self._pipeline.iter_setup):
            raise PipelineError("an external source with its own 'source' has ended")
        run = self._runs.pop(self._cursor.state.taken, None) or _Run()
        try:
            run.outputs = batches_in(self._pipeline.run())
        except Exception as error:
            run.error = detached(error)
        if self._has_begun():
            self._pipeline.schedule_run()

    def _outputs_of(self, run: _Run) -> Sequence[TensorList]:
        with self._lock:
            while run.outputs is None and run.error is None and self._has_begun():
                self._take()
        if run.outputs is not None:
            return run.outputs
        try:
            raise run.error or PipelineError("this batch has failed or was interrupted before")
        finally:
            run.error = None  # or the traceback, the run and the error would be a cycle

    def _data_of(self, reference: Reference) -> Any:
        if not self._owns(reference):
            return reference
        calls, first = reference.calls, reference.calls[0].run
        batch = self._outputs_of(first)[reference.output]
        deliver = self._deliveries[reference.output]
        is_whole = [(x.run, x.row) for x in calls] == [(first, row) for row in range(len(batch))]
        if reference.is_batch and is_whole and batch.is_dense_tensor():
            return as_dense(batch, deliver)
        samples = [as_dense(self._outputs_of(x.run)[reference.output][x.row]) for x in calls]
        if len(shapes := list(dict.fromkeys(tuple(each.shape) for each in samples))) > 1:
            raise PipelineError(
                f"output {reference.output} has samples of shapes {shapes[0]} and {shapes[1]}. "
                "Give them one size, or use a `collate_fn` that keeps them in a list."
            )
        tensor = torch.stack(samples) if reference.is_batch else samples[0]
        return deliver(tensor) if deliver else tensor


class DataLoader(torch.utils.data.DataLoader[Any]):
    """PyTorch's loader, with the server's data in place of the references in each batch.

    It keeps the pipeline `prefetch_queue_depth` batches ahead.
    """

    def __init__(self, dali_server: DALIServer, *args: Any, **kwargs: Any) -> None:
        if not isinstance(dali_server, DALIServer):
            problem = f"takes a DALIServer first, not a {type(dali_server).__name__}"
            raise refusal("DataLoader", problem)
        super().__init__(*args, **kwargs)
        self.dali_server = dali_server

    def __iter__(self) -> Any:
        self.dali_server.start_thread()
        return _Batches(self, super().__iter__())


class _Batches:
    """One pass. An error comes in its batch's place, and costs no other batch."""

    def __init__(self, loader: DataLoader, collated: Iterator[Any]) -> None:
        self._loader, self._server = loader, loader.dali_server
        self._collated: Iterator[Any] | None = collated
        self._ahead: deque[Any] = deque()
        self._error: Exception | None = None
        """Of the batch after those ahead."""

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        self._look_ahead()
        if self._ahead:
            return self._server.produce_data(self._ahead.popleft())
        try:
            raise self._error or StopIteration
        finally:
            self._error = None

    def _look_ahead(self) -> None:
        depth = self._server._executor.depth
        while self._collated is not None and self._error is None and len(self._ahead) <= depth:
            try:
                batch = next(self._collated)
                self._server._submit(batch)
                self._ahead.append(batch)
            except StopIteration:
                self._collated = None
            except Exception as error:
                self._error = detached(error)
