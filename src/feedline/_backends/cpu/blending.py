"""The step for a blend, in which each reader fetches its own share of the batch."""

from collections.abc import Sequence

from feedline._backends.cpu.reading import ReaderStep
from feedline._backends.step import Step, Work
from feedline._operators.context import Context
from feedline._operators.readers.blend import Blended
from feedline._storage.tensor_list import TensorList


class BlendStep(Step):
    def __init__(self, blend: Blended) -> None:
        self.node = blend.node
        self.operator = self._blend = blend
        self._steps = [ReaderStep(reader) for reader in blend.readers]
        self.method = ", ".join(dict.fromkeys(step.method for step in self._steps))
        self.waits = any(step.waits for step in self._steps)

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        blend = self._blend.bind(context, {})
        indices, results = blend.indices(context), []
        for share in blend.shares(indices):
            with share.blaming_the_batch():
                made = yield from self._steps[share.number].read(share.reader, share.indices)
            results.append((share, made))
        return blend.joined(indices, results)

    def close(self) -> None:
        for step in self._steps:
            step.close()
