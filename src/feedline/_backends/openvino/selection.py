"""The step that runs a group of nodes on OpenVINO."""

import threading
from collections.abc import Sequence

import numpy as np

from feedline._backends.cpu import selection as cpu
from feedline._backends.cpu.chain import Results
from feedline._backends.openvino import engine
from feedline._backends.openvino.bodies import TAKE_PLANS, model_of
from feedline._backends.openvino.grouping import ON_OPENVINO
from feedline._backends.program import BodyStep
from feedline._backends.step import Step, Work, Workspace, for_each
from feedline._ir.graph import Node
from feedline._operators.base import Sample
from feedline._operators.context import Context
from feedline._operators.sampling import plan
from feedline._operators.structure.fused import body_of, members_of
from feedline._storage.tensor_list import TensorList


class _Doubt(Exception):
    """A sample is empty or perhaps at fault, which is for our own operators to judge."""


class OpenVinoStep(Step):
    method = "openvino"

    def __init__(self, node: Node, workers: int) -> None:
        self.node = node
        model, self._feeds = model_of(node)
        self._model = engine.compiled(model, workers)
        self._requests = threading.local()
        members = members_of(node)
        plans = [each.inputs[1].node for each in members if each.op in TAKE_PLANS]
        arguments = [value.node for each in members for value in each.arguments.values()]
        self._plans, self._arguments = (
            {each.attributes["position"] for each in nodes if each.op == "parameter"}
            for nodes in (plans, arguments)
        )
        self._on_cpu: BodyStep | None = None

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        kind, size = self.node.types[0], context.tick.size
        all_dense = all(isinstance(batch._samples, np.ndarray) for batch in operands)
        results = Results(context.resources.pool, size, kind.shape.is_static or all_dense)

        def run_one(index: int, _: Workspace) -> None:
            result = self._infer(context, [batch.at(index) for batch in operands])
            out = results.allocator(index)(result.shape, result.dtype)
            out[...] = result
            results.samples[index] = Sample(out, kind.layout or "")

        try:
            yield from for_each(range(size), run_one)
            return [results.batch()]
        except _Doubt as doubt:
            failure = doubt.__cause__
        self._on_cpu = self._on_cpu or BodyStep(self.node, body_of(self.node), cpu.step_for)
        batches = yield from self._on_cpu.run(context, operands)
        if failure:
            raise failure  # the input is sound, so the engine is at fault
        return batches

    def _infer(self, context: Context, samples: Sequence[np.ndarray]) -> np.ndarray:
        """The result lies in the request's memory, until this worker's next one."""
        for position, sample in enumerate(samples):
            size = sample[:, plan.SIZE].prod() if position in self._plans else sample.size
            if not 0 < size <= context.resources.max_values:
                raise _Doubt
            if position in self._arguments and not np.isfinite(sample).all():
                raise _Doubt
        inputs = [extract(samples[operand]) for operand, extract in self._feeds]
        request = vars(self._requests).pop("idle", None) or self._model.create_infer_request()
        try:
            # With one thread, `infer` swallows errors and gives the result before.
            request.start_async(inputs, share_inputs=True)
            request.wait()
        except RuntimeError as error:
            raise _Doubt from error
        self._requests.idle = request
        outputs = [tensor.data for tensor in request.output_tensors]
        if len(outputs) > 1 and not outputs[1].all():
            raise _Doubt
        return outputs[0][0, ...]


def step_for(node: Node, workers: int) -> Step:
    return OpenVinoStep(node, workers) if ON_OPENVINO in node.attributes else cpu.step_for(node)
