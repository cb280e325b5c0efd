from collections.abc import Mapping

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.sampling.geometric import Geometric, register_geometric
from feedline._operators.sampling.plan import mirror
from feedline._operators.schema import PerSample, argument


@register_geometric("flip")
class Flip(Geometric):
    """Mirror each sample along the chosen axes."""

    kernels = (mirror,)

    horizontal: PerSample[bool] = argument(True, "Mirror left to right.")
    vertical: PerSample[bool] = argument(False, "Mirror top to bottom.")
    depthwise: PerSample[bool] = argument(False, "Mirror a volume front to back.")

    def extents(self, image: TensorType) -> Mapping[str, int]:
        return {}

    def plan(self, plans: np.ndarray, layout: str) -> None:
        for label, name in (("W", "horizontal"), ("H", "vertical"), ("D", "depthwise")):
            if label in layout:
                mirror(plans, layout.index(label), self.column(name))
