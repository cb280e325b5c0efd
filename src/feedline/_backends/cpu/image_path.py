"""The step for decoding, sampling and normalizing, or any run of those, on 8-bit images."""

from collections.abc import Sequence

import numpy as np

from feedline._backends.cpu import image_kernel, pixel_output
from feedline._backends.cpu.chain import ChainStep
from feedline._backends.cpu.pixel_output import SLOTS
from feedline._backends.cpu.rendering import FileRenderer, Rendering, render_pixels
from feedline._backends.fused_operands import normalizing_terms, operand_for
from feedline._backends.step import Step, Work
from feedline._ir.element_type import DataType
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.decoders.primitives import DecodeWindow
from feedline._operators.evaluation import require_type
from feedline._operators.sampling import plan
from feedline._operators.sampling.normalize import NormalizeChannels
from feedline._storage.arrays import BYTE
from feedline._storage.batch import Packed, Samples, shapes_of
from feedline._storage.tensor_list import TensorList

_ELEMENTS = (DataType.UINT8, DataType.FLOAT16, DataType.FLOAT)
_LEAST_STREAMED = 256 << 10  # bytes a sample; smaller outputs may still be in cache when read


class ImagePathStep(Step):
    def __init__(self, node: Node) -> None:
        self.node = node
        self._chain = ChainStep(node)
        members = {each.op: each for each in self._chain.body.nodes if each.op != "parameter"}
        self._first = next(iter(members.values()))
        decode, normalize = members.get("decode_window"), members.get("normalize_channels")
        decoder = DecodeWindow(decode) if decode else None
        self._sampler = members.get("sample")
        self._normalizer = NormalizeChannels(normalize) if normalize else None
        self._fixed_coefficients: dict[int, np.ndarray] = {}

        sampled = self._sampler.attributes.get("dtype") if self._sampler else None
        element = self._normalizer.dtype if self._normalizer else sampled or DataType.UINT8
        self._dtype = element.numpy
        self._layout = (self._normalizer.output_layout if self._normalizer else "") or "HWC"
        self._has_kernel = (
            (decoder is None or decoder.dtype is DataType.UINT8)
            and sampled in (None, DataType.UINT8, DataType.FLOAT)
            and element in _ELEMENTS
            and self._layout in ("HWC", "CHW")
        )
        self.method = "kernel" if self._has_kernel else self._chain.method
        self._form = np.zeros(pixel_output.FORM_WORDS, np.int64)
        self._form[pixel_output.ELEMENT] = self._dtype.itemsize
        self._form[pixel_output.PLANAR] = self._layout == "CHW"
        self._form[pixel_output.ROUNDS] = sampled is not DataType.FLOAT
        self._form[pixel_output.NORMALIZES] = normalize is not None
        self._form[pixel_output.STREAMS] = (node.types[0].max_bytes or 0) >= _LEAST_STREAMED
        self._files = FileRenderer(decoder) if decoder else None
        if self._has_kernel:
            for each in (plan.keep_outputs_whole, image_kernel.measure, image_kernel.render_images):
                each.load()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        source = operand_for(operands, self._first.inputs[0])
        if self._files:
            sources = operand_for(operands, self._first.inputs[1]).as_array()
            self._files.check_pixel_limit(context, source, sources)
        if not (self._has_kernel and (self._files or _is_interleaved_bytes(source))):
            return (yield from self._chain.run(context, operands))
        if not self._files:
            sources = plan.whole_plans(shapes_of(source._samples), "HWC")
        if self._sampler:
            plans = operand_for(operands, self._sampler.inputs[1]).as_array()
        else:
            plan.keep_outputs_whole(sources, plans := np.empty(sources.shape))
        shapes, offsets = np.empty((len(plans), 3), np.int64), np.empty(len(plans), np.int64)
        channels, output_bytes, scratch_bytes, is_uniform = image_kernel.measure(
            sources, plans, self._form, shapes, offsets
        )
        coefficients = self._coefficients(context, operands, channels) if channels else None
        if coefficients is None:
            return (yield from self._chain.run(context, operands))

        output = context.resources.pool.empty((output_bytes,), BYTE)
        samples: Samples = Packed(output, offsets, shapes, self._dtype)
        if is_uniform:
            samples = np.ndarray((len(plans), *shapes[0].tolist()), self._dtype, output)
        result = TensorList._of(samples, self._layout)
        require_type(self.node.types[0], result)
        job = Rendering(sources, plans, coefficients, self._form, output, offsets, scratch_bytes)
        if self._files:
            yield from self._files.render(context, source, job)
        else:
            yield from render_pixels(context, source, job)
        return [result]

    def _coefficients(
        self, context: Context, operands: Sequence[TensorList], channels: int
    ) -> np.ndarray | None:
        """For each sample or for all, the three terms of each channel. None if they are ragged."""
        if channels in self._fixed_coefficients:
            return self._fixed_coefficients[channels]
        terms = normalizing_terms(self._normalizer, context, operands, channels)
        if terms is None:
            return None
        table = np.zeros((len(terms[0]), len(terms), SLOTS), np.float32)
        for row, term in enumerate(terms):
            table[:, row, :channels] = term
        if not (self._normalizer and self._normalizer.node.arguments):
            self._fixed_coefficients[channels] = table
        return table


def _is_interleaved_bytes(images: TensorList) -> bool:
    return images.dtype is DataType.UINT8 and images.ndim() == 3 and images.layout() in ("", "HWC")
