from dataclasses import replace

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.image.crop import PaddingCrop
from feedline._operators.registry import derive
from feedline._operators.sampling.fill import padded_channel_count
from feedline._operators.sampling.geometric import register_geometric
from feedline._operators.sampling.normalize import NormalizeArguments
from feedline._operators.sampling.plan import mirror
from feedline._operators.schema import PerSample, argument


@register_geometric("crop_mirror_normalize")
class CropMirrorNormalize(PaddingCrop, NormalizeArguments):
    """Crop, mirror, compute `(x - mean) / std * scale + shift`, and reorder the axes.

    Fill values are not normalized.
    """

    kernels = (*PaddingCrop.kernels, mirror)

    mirror: PerSample[bool] = argument(False, "Mirror left to right.")

    def check(self) -> None:
        super().check()
        # With `pad_output`, a last deviation of zero may be that of an added channel.
        if 0 in self.std[: 1 if self.pad_output else None]:
            raise ValueError("'std' must not be zero")

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        result = self.normalized_type(super().infer(image))
        if not (self.pad_output and result.layout and "C" in result.layout):
            return self.check_fill(result)
        channels, shape = result.extent("C"), list(result.shape)
        count = padded_channel_count(channels.get_length()) if channels.is_static else None
        axis = result.layout.index("C")
        padded = PartialShape([*shape[:axis], count, *shape[axis + 1 :]])
        return self.check_fill(replace(result, shape=padded))

    def plan(self, plans: np.ndarray, layout: str) -> None:
        super().plan(plans, layout)
        mirror(plans, layout.index("W"), self.column("mirror"))

    def lower(self) -> Value | None:
        node, names = self.node, NormalizeArguments.schema
        fixed = {name: value for name, value in node.attributes.items() if name in names}
        fed = {name: value for name, value in node.arguments.items() if name in names}
        inside = self.inside()
        if not self.pads:
            window = PaddingCrop.infer(self, node.inputs[0].type)
            inside = Value(inside.node.changed(types=(window,)))
        normalized = derive(node, "normalize_channels", inside, arguments=fed, **fixed)
        return self.filled(normalized, self.pad_output)
