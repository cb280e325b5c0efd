"""An iteration that uses the GPU ends only when the GPU has done its part."""

from collections.abc import Sequence

from feedline._backends.program import Program
from feedline._backends.step import Crew, Section, Work
from feedline._operators.context import Context
from feedline._runtime.meter import Meter
from feedline._storage.device_work import DeviceWork
from feedline._storage.gpu import Gpu
from feedline._storage.tensor_list import TensorList


def run_with_gpu(
    program: Program, context: Context, gpu: Gpu, meter: Meter
) -> Work[Sequence[TensorList]]:
    # An iteration that fails or is cancelled waits too, as it leaves the block.
    with DeviceWork(gpu) as work:
        outputs = yield from program.run(context._replace(gpu=work), (), meter.record)
        yield Section(lambda _: work.finish(), 1, Crew.WAITERS)
    meter.record_gpu(work.seconds)
    return outputs
