"""Runs iterations of a program: here, with a GPU, or on Ray actors. It knows of no position."""

import functools
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from feedline._engine.inspection import Meter, step_names
from feedline._engine.program import Program
from feedline._engine.replay import Replayer
from feedline._engine.workers import Job, Workers
from feedline._ir.errors import PipelineError
from feedline._ops.context import Context, Resources
from feedline._ops.readers.reader import Indices
from feedline._ops.step import Need, Section, Step, Work
from feedline._storage.batch import Batch
from feedline._storage.device_batch import DeviceWork
from feedline._storage.gpu import Gpu

if TYPE_CHECKING:
    from feedline._engine.ray_pool import ActorPool

Iteration = Callable[[Context, Sequence[Indices]], Work[Sequence[Batch]]]
"""Makes one batch, from the samples that each reader is to read."""

_MOST_WAITERS = 4
_PATIENCE_AFTER_CTRL_C = 0.5  # seconds


class Executor:
    def __init__(
        self,
        program: Program,
        resources: Resources,
        threads: int,
        depth: int,
        gpu_depth: int | None = None,
        actors: "ActorPool | None" = None,
    ) -> None:
        """It has room for `depth` iterations, of which `gpu_depth` may be in the GPU stage."""
        self.resources, self._actors = resources, actors
        self.depth, self.gpu_depth = depth, gpu_depth
        self.meter = Meter(step_names(program))
        self._steps: list[Step | Replayer] = []
        self._was_interrupted = False
        self.install(program)
        in_order = any(step.operator and step.operator.in_order for step in program.steps)
        waits = resources.gpu or any(step.waits for step in program.steps)
        waiters = depth if actors else min(depth, _MOST_WAITERS) if waits else 0
        self.workers = Workers(threads, in_order, waiters)
        self._release = weakref.finalize(
            self, _release, self.workers, self._steps, resources, actors
        )

    def install(self, program: Program) -> None:
        """Run this program from now on."""
        self.program, self.readers, gpu = program, program.readers, self.resources.gpu
        self.iteration: Iteration
        steps: list[Step | Replayer] = [*program.steps]
        if self._actors:
            from feedline._engine.ray_pool import run_on_actor

            self._actors.install(program)
            self.iteration = functools.partial(run_on_actor, self._actors, self.meter)
        elif gpu:
            self.iteration = functools.partial(_run_with_gpu, program, gpu, self.meter)
        elif program.readers and all(step.replays for step in program.steps):
            steps.append(replayer := Replayer(program, self.meter.record, self.meter.replayed))
            self.iteration = functools.partial(_replay, program, replayer, self.meter)
        else:
            self.iteration = functools.partial(program.run, record=self.meter.record)
        replaced, self._steps[:] = self._steps[:], steps
        for step in replaced:
            step.close()

    def cancel(self, job: Job) -> None:
        job.cancelled = True
        self.workers.admit(job)

    def wait(self, job: Job, since: int) -> None:
        """`since` is when the caller asked for the batch, in nanoseconds."""
        try:
            self.workers.wait(job)
        except BaseException:
            self._was_interrupted = True
            raise
        self._was_interrupted = False
        self.check_usable()
        self.meter.record_wait(since, time.perf_counter_ns())

    def close(self) -> None:
        """After Ctrl-C it leaves behind a worker that is stuck in a read."""
        is_urgent = self._was_interrupted or isinstance(sys.exc_info()[1], KeyboardInterrupt)
        self._release()
        self.workers.join(_PATIENCE_AFTER_CTRL_C if is_urgent else None)

    def check_usable(self) -> None:
        if self.workers.stopping:
            raise PipelineError("the pipeline is closed")
        if self.workers.forked:
            raise PipelineError(
                "this pipeline was built before a fork, and its threads stayed in the parent; "
                "build a new pipeline in this process"
            )


def _replay(
    program: Program, replayer: Replayer, meter: Meter, context: Context, chosen: Sequence[Indices]
) -> Work[Sequence[Batch]]:
    """A trace shows each step, which takes Python."""
    if meter.traces:
        return program.run(context, chosen, meter.record)
    return replayer.run(context, chosen)


def _run_with_gpu(
    program: Program, gpu: Gpu, meter: Meter, context: Context, chosen: Sequence[Indices]
) -> Work[Sequence[Batch]]:
    # An iteration that fails or is cancelled waits too, as it leaves the block.
    with DeviceWork(gpu) as work:
        outputs = yield from program.run(context._replace(gpu=work), chosen, meter.record)
        yield Section(lambda _: work.finish(), 1, Need.WAITING)
    meter.record_gpu(work.seconds)
    return outputs


def _release(
    workers: Workers, steps: list[Step | Replayer], resources: Resources, actors: "ActorPool | None"
) -> None:
    workers.stop()
    resources.pool.close()
    if not workers.forked:
        if actors:
            actors.close()
        for step in steps:
            step.close()
        resources.index.close()
        resources.cache.close()
        if resources.gpu:
            resources.gpu.close()
