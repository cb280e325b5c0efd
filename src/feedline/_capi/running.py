"""A built pipeline under C's rules: each batch is asked for, and later popped."""

from collections import deque
from dataclasses import dataclass, field

from feedline._capi.results import Refusal, Result
from feedline._frontend.pipeline import Pipeline
from feedline._ir.errors import suggest
from feedline._runtime.sources import FedSource
from feedline._runtime.video_source import VideoSource
from feedline._storage.batch import copied
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.tensor_list import TensorList

Traces = dict[tuple[str, str], str]
"""By the operator's name and the trace's."""


@dataclass
class Input:
    source: FedSource
    data_ids: deque[str] = field(default_factory=deque)
    """One for each batch that was fed and is not yet popped."""
    last: TensorList | None = None
    """The batch to repeat."""


class Running:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._executor = executor = pipeline._executor()
        self.resources, self.depth = executor.resources, executor.depth
        self.inputs = {
            name: Input(source)
            for name, source in sorted(executor.sources.items())
            if isinstance(source, FedSource)
        }
        self._asked = 0

    def input_named(self, name: str) -> Input:
        if name not in self.inputs:
            problem = f"the pipeline has no input {name!r}.{suggest(name, self.inputs)}"
            raise Refusal(Result.INVALID_KEY, problem)
        return self.inputs[name]

    def feed(self, name: str, batch: TensorList, data_id: str, must_copy: bool) -> None:
        fed = self.input_named(name)
        operator, queue = fed.source.operator, fed.source._queue
        if must_copy if operator.no_copy else operator.repeat_last:
            batch = self._copy(batch)
        before = len(queue)
        self.pipeline.feed_input(name, batch)
        fed.data_ids += [data_id] * (len(queue) - before)  # a video makes many batches
        fed.last = batch if operator.repeat_last else None
        if self._asked:
            self._schedule()

    def ask(self, count: int) -> None:
        self._executor.check_usable()
        self._asked += count
        self._schedule()
        if not self.pipeline.exec_async and not self._starved():
            self._executor.await_next(self.pipeline.iter_setup)

    def must_wait(self) -> bool:
        """Whether the next batch lacks only data that another thread is expected to feed."""
        starved = [self.inputs[name].source.operator for name in self._starved()]
        return bool(self._asked and starved) and all(each.blocking for each in starved)

    def pop(self) -> tuple[tuple[TensorList, ...], Traces]:
        if not self._asked:
            problem = "no batch was asked for; call daliPipelineRun or daliPipelinePrefetch first"
            raise Refusal(Result.OUT_OF_RANGE, problem)
        self._asked -= 1
        if starved := self._starved():
            problem = f"the input {starved[0]!r} has no data; feed it, and run the pipeline again"
            raise Refusal(Result.OUT_OF_RANGE, problem)
        traces: Traces = {}
        for name, fed in self.inputs.items():
            fed.data_ids.popleft()
            traces[name, "depleted"] = "true" if not fed.data_ids and fed.last is None else "false"
            if isinstance(fed.source, VideoSource) and fed.data_ids and fed.data_ids[0]:
                traces[name, "next_output_data_id"] = fed.data_ids[0]
        batches = self.pipeline.run()
        if self.pipeline.exec_async and not self.inputs:
            self.pipeline.schedule_run()  # so that no worker idles until the caller asks again
        return batches, traces

    def _schedule(self) -> None:
        # Repeats are queued here, or a later feed would take the place of one that is due.
        for name, fed in self.inputs.items():
            while fed.last is not None and len(fed.data_ids) < self._asked:
                self.pipeline.feed_input(name, fed.last)
                fed.data_ids.append("")
        if not self._starved():
            self.pipeline.schedule_run()

    def _starved(self) -> list[str]:
        return [name for name, fed in self.inputs.items() if not fed.data_ids]

    def _copy(self, batch: TensorList) -> TensorList:
        if isinstance(batch, TensorListGPU):
            return TensorListGPU(list(batch))
        samples = copied(self.resources.pool.empty, batch._samples)
        return TensorList._of(samples, batch.layout(), batch._sources)
