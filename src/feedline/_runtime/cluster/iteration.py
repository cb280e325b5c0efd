"""An iteration that an actor computes, while a waiter waits for it."""

import time
from collections.abc import Mapping, Sequence

from feedline._backends.step import Crew, Section, Work
from feedline._operators.context import Context
from feedline._operators.readers.reader import Reader
from feedline._runtime.cluster.messages import Failure, pickled_request
from feedline._runtime.cluster.pool import ActorPool
from feedline._runtime.meter import Meter
from feedline._storage.batch import copied
from feedline._storage.tensor_list import TensorList


def run_on_actor(
    actors: ActorPool, readers: Mapping[str, Reader], meter: Meter, context: Context
) -> Work[Sequence[TensorList]]:
    tick, outputs, failures = context.tick, [], []

    def fetch(_: object) -> None:
        request, sent = pickled_request(context, readers), time.perf_counter_ns()
        reply = actors.compute(request, f"the batch of epoch {tick.epoch}, step {tick.step}")
        if isinstance(reply, Failure):
            failures.append(reply)
            return
        for step, began, ended in reply.spans:
            meter.record(step, sent + began, sent + ended)
        # Ray's memory is read-only, and batches that the user keeps would fill it.
        for samples, layout, sources in reply.outputs:
            own = copied(context.resources.pool.empty, samples)
            outputs.append(TensorList._of(own, layout, sources))

    yield Section(fetch, 1, Crew.WAITERS)
    if failures:  # raised here, where a bad sample can be caught and replaced
        raise failures.pop().restored()
    return outputs
