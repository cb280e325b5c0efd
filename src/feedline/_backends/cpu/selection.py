"""Which step runs which node."""

from collections.abc import Sequence

from feedline._backends.cpu.blending import BlendStep
from feedline._backends.cpu.chain import ChainStep
from feedline._backends.cpu.clip_path import ClipPathStep
from feedline._backends.cpu.headers import HeaderStep
from feedline._backends.cpu.image_path import ImagePathStep
from feedline._backends.cpu.reading import ReaderStep
from feedline._backends.cpu.several_outputs import SeveralOutputsStep
from feedline._backends.cpu.tuning import best_operator, own_step
from feedline._backends.step import Step
from feedline._ir.graph import Node
from feedline._operators.base import SampleOperator
from feedline._operators.context import Context
from feedline._operators.evaluation import evaluate_batch
from feedline._operators.readers.blend import Blended
from feedline._operators.readers.reader import Reader
from feedline._operators.structure.fused import members_of
from feedline._passes.fuse_steps import on_image_path
from feedline._storage.tensor_list import TensorList


class _BatchStep(Step):
    def __init__(self, node: Node) -> None:
        self.node = node
        self.operator = self._operator = best_operator(node)
        self._operator.open()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Sequence[TensorList]:
        return evaluate_batch(self._operator, context, operands)


def step_for(node: Node) -> Step:
    if node.op == "image_header":
        return HeaderStep(node)
    if members_of(node)[0].op == "decode_clip":
        return ClipPathStep(node)
    if on_image_path(members_of(node)[0]):
        return ImagePathStep(node)
    if step := own_step(node):
        return step
    operator = best_operator(node)
    if isinstance(operator, Reader):
        operator.open()
        return BlendStep(operator) if isinstance(operator, Blended) else ReaderStep(operator)
    if isinstance(operator, SampleOperator) and operator.by_sample and len(node.types) > 1:
        return SeveralOutputsStep(operator)
    if node.op == "fused" or operator.by_sample:
        return ChainStep(node)
    return _BatchStep(node)
