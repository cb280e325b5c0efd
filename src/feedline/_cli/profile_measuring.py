"""Run a pipeline for a while, and note where its time goes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline import Pipeline, PipelineError
from feedline._cli.console import WATCH, watched
from feedline._engine.inspection import title
from feedline._frontend.pipeline import batches_in
from feedline._frontend.settings import Settings
from feedline._io import access
from feedline._ir.errors import Origin
from feedline._ops.decoders.image import read_native_headers
from feedline._ops.readers.reader import Reader
from feedline._ops.step import Step
from feedline._ops.structure.fused import members_of
from feedline._storage.batch import BYTE
from feedline._storage.tensors import TensorList

_MOST_FILES_CHECKED = 1024
_LEAST_BATCHES = 3


class StepTime(NamedTuple):
    name: str
    origin: Origin
    seconds: float
    """For each batch, summed over the threads."""
    role: str
    """One of "reader", "remote reader", "source", "parallel source" and "function"; or else
    "batch" if it runs once for a batch, and "shared" if workers share it."""
    lacks_gpu_kernel: bool = False


@dataclass
class Files:
    """The encoded images that were checked against the native codecs."""

    checked: int = 0
    declined: int = 0
    example: str = ""

    def check(self, files: TensorList) -> None:
        if self.checked >= _MOST_FILES_CHECKED or files.ndim() != 1 or files.dtype.numpy != BYTE:
            return
        declined = read_native_headers(files, 3, True)[1]
        self.checked, self.declined = self.checked + len(files), self.declined + len(declined)
        if declined and not self.example:
            self.example = access.shown(files.source_of(declined[0]))


@dataclass
class Profile:
    settings: Settings
    cores: int
    batches: int
    samples: int
    seconds: float
    """Those for which it ran as fast as it could."""
    busy_cores: float
    steps: list[StepTime]
    start_seconds: float = 0.0
    gpu_seconds: float = 0.0
    """For each batch."""
    files: Files = field(default_factory=Files)
    surveys: int = 0
    index_bytes: int = 0
    dataset_size: int = 0
    step_time: float | None = None
    """The trainer's seconds for each batch."""
    wait: float = 0.0
    """The seconds that a stand-in for that trainer waited for each batch."""

    @property
    def batch_time(self) -> float:
        return self.seconds / self.batches


def measure(
    pipeline: Pipeline, seconds: float, step_time: float | None, rate: float | None
) -> Profile:
    """Run it flat out and then, given a `step_time` or a `rate`, at a trainer's pace."""
    began, files = time.perf_counter(), Files()
    graph = Pipeline._analysed(pipeline)
    encoded = [node.inputs[0] for node in graph.nodes if node.op.startswith("decoders.image")]
    cursor = pipeline._internals.rebuild(watched(graph, dict.fromkeys(encoded, files.check)))
    executor = cursor.executor
    pulling = dict.fromkeys(cursor.sources, 0.0)
    for name, source in cursor.sources.items():
        source.item = _timed(source.item, pulling, name)  # type: ignore[method-assign]
    for _ in range(executor.depth):  # these pay for compiling, and for first use of the memory
        _next_size(pipeline)
    start_seconds = time.perf_counter() - began

    before, pulled_before = Pipeline.stats(pipeline), dict(pulling)
    sizes: list[int] = []
    began, cpu_began = time.perf_counter(), time.process_time()
    while len(sizes) < _LEAST_BATCHES or time.perf_counter() - began < seconds:
        sizes.append(_next_size(pipeline))
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    after, steps = Pipeline.stats(pipeline), []
    for step, name in zip(executor.program.steps, after["step_seconds"], strict=True):
        spent = after["step_seconds"][name] - before["step_seconds"][name]
        source_name = str(step.node.name)
        spent += pulling.get(source_name, 0) - pulled_before.get(source_name, 0)
        if step.node.op not in (WATCH, "keep"):
            steps.append(_step_time(step, spent / len(sizes)))

    profile = Profile(
        pipeline._internals.settings,
        cores=Settings().thread_count,
        batches=len(sizes),
        samples=sum(sizes),
        seconds=elapsed,
        busy_cores=cpu / elapsed,
        steps=steps,
        start_seconds=start_seconds,
        gpu_seconds=(after["gpu_seconds"] - before["gpu_seconds"]) / len(sizes),
        files=files,
        surveys=after["index"]["surveys"] - before["index"]["surveys"],
        index_bytes=after["index"]["bytes"],
        dataset_size=max(Pipeline.epoch_size(pipeline).values(), default=0),
        step_time=sum(sizes) / len(sizes) / rate if rate else step_time,
    )
    if profile.step_time:
        profile.wait = _wait_at_pace(pipeline, profile.step_time, seconds, executor.depth)
    return profile


def _wait_at_pace(pipeline: Pipeline, step_time: float, seconds: float, depth: int) -> float:
    """The stand-in sleeps, as a trainer does that waits for its GPU."""
    waits: list[float] = []
    began = time.perf_counter()
    while len(waits) < depth + _LEAST_BATCHES or time.perf_counter() - began < seconds:
        time.sleep(step_time)
        asked = time.perf_counter()
        _next_size(pipeline)
        waits.append(time.perf_counter() - asked)
    return float(np.mean(waits[depth:]))  # the first were under way already


def _next_size(pipeline: Pipeline) -> int:
    for _ in range(2):
        try:
            return len(batches_in(Pipeline.run(pipeline))[0])
        except StopIteration:
            Pipeline.reset(pipeline)
    raise PipelineError(
        "an external source ended and does not start again; give it `cycle`, or lower --seconds"
    )


def _timed(function: Callable[..., Any], totals: dict[str, float], name: str) -> Any:
    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            totals[name] += time.perf_counter() - began

    return timed


def _step_time(step: Step, seconds: float) -> StepTime:
    node, members = step.node, members_of(step.node)
    if isinstance(step.operator, Reader):
        role = "remote reader" if step.waits else "reader"
    elif node.op == "external_source":
        role = "parallel source" if node.attributes.get("parallel") else "source"
    elif node.op == "python_function":
        role = "function"
    else:
        role = "batch" if step.method == "batch" and node.device == "cpu" else "shared"
    # One sampling does the work of all the crops, flips and resizes around it.
    calls = ("resampling" if x.op == "sample" else x.origin.operator for x in members)
    written = "+".join(dict.fromkeys(calls))
    name = title(node) if node.op in ("make_contiguous", "upload", "download") else written
    return StepTime(name, members[0].origin, seconds, role, any(x.displaced for x in members))
