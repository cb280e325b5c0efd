"""The step for decoding, sampling and normalizing, or any run of those, on 8-bit images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.backends.cpu import image_kernel, pixel_output
from feedline.backends.cpu.chain import ChainStep
from feedline.backends.cpu.pixel_output import SLOTS
from feedline.backends.cpu.rendering import FileRenderer, Rendering, render_pixels
from feedline.backends.step import Step, Work, blame
from feedline.ir.element_type import DataType
from feedline.ir.errors import SampleError
from feedline.ir.graph import Node, Value
from feedline.operators.context import Context
from feedline.operators.decoders.primitives import DecodeWindow
from feedline.operators.evaluation import require_type
from feedline.operators.sampling import plan
from feedline.operators.sampling.normalize import NormalizeChannels
from feedline.operators.structure.fused import body_of
from feedline.storage.batch import addresses_of, allocate, shapes_of
from feedline.storage.tensor_list import TensorList

_ELEMENTS = (DataType.UINT8, DataType.FLOAT16, DataType.FLOAT)
_LEAST_STREAMED = 256 << 10  # bytes a sample; smaller outputs may still be in cache when read


class ImagePathStep(Step):
    def __init__(self, node: Node) -> None:
        self.node = node
        members = {each.op: each for each in body_of(node).nodes if each.op != "parameter"}
        self._first = next(iter(members.values()))
        decode, normalize = members.get("decode_window"), members.get("normalize_channels")
        decoder = DecodeWindow(decode) if decode else None
        self._sampler = members.get("sample")
        self._normalizer = NormalizeChannels(normalize) if normalize else None
        self._fixed_coefficients: dict[int, np.ndarray] = {}
        self._chain = ChainStep(node)

        sampled = self._sampler.attributes.get("dtype") if self._sampler else None
        self._element = self._normalizer.dtype if self._normalizer else sampled or DataType.UINT8
        self._layout = (self._normalizer.output_layout if self._normalizer else "") or "HWC"
        self._has_kernel = (
            (decoder is None or decoder.dtype is DataType.UINT8)
            and sampled in (None, DataType.UINT8, DataType.FLOAT)
            and self._element in _ELEMENTS
            and self._layout in ("HWC", "CHW")
        )
        self.method = "kernel" if self._has_kernel else self._chain.method
        self._form = np.zeros(pixel_output.FORM_WORDS, np.int64)
        self._form[pixel_output.ELEMENT] = self._element.numpy.itemsize
        self._form[pixel_output.PLANAR] = self._layout == "CHW"
        self._form[pixel_output.ROUNDS] = sampled is not DataType.FLOAT
        self._form[pixel_output.NORMALIZES] = normalize is not None
        self._form[pixel_output.STREAMS] = (node.types[0].max_bytes or 0) >= _LEAST_STREAMED
        self._files = FileRenderer(decoder) if decoder else None
        if self._has_kernel:
            image_kernel.measure.load()
            image_kernel.render_images.load()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        source = _operand(operands, self._first.inputs[0])
        if self._files:
            windows = _operand(operands, self._first.inputs[1]).as_array()
            source_shapes = windows[..., plan.SIZE].astype(np.int64)
            self._files.check_pixel_limit(context, source, windows)
        elif (source.dtype, source.ndim()) == (DataType.UINT8, 3) and source.layout() in (
            "",
            "HWC",
        ):
            source_shapes = shapes_of(source._samples)
        else:
            return (yield from self._chain.run(context, operands))
        if self._sampler:
            plans = _operand(operands, self._sampler.inputs[1]).as_array()
        else:
            plans = plan.whole_plans(source_shapes, "HWC")
        shapes = np.empty_like(source_shapes)
        scratch_bytes = (
            image_kernel.measure(plans, source_shapes, shapes) if self._has_kernel else -1
        )
        coefficients = self._coefficients(context, operands, int(source_shapes[0, 2]))
        if scratch_bytes < 0 or coefficients is None:
            return (yield from self._chain.run(context, operands))

        if self._layout == "CHW":
            shapes = shapes.take((2, 0, 1), 1)
        pool = context.resources.pool
        result = TensorList._of(allocate(pool.empty, shapes, self._element.numpy), self._layout)
        require_type(self.node.types[0], result)
        targets = addresses_of(result._samples)
        job = Rendering(source_shapes, plans, coefficients, self._form, targets, scratch_bytes)
        if self._files:
            yield from self._files.render(context, source, windows, job)
        else:
            yield from render_pixels(context, source, job)
        return [result]

    def _coefficients(
        self, context: Context, operands: Sequence[TensorList], channels: int
    ) -> np.ndarray | None:
        """For each sample or for all, the three terms of each channel. None if they are ragged."""
        if channels in self._fixed_coefficients:
            return self._fixed_coefficients[channels]
        if not 0 < channels <= SLOTS:
            return None
        terms: tuple[Any, ...] = (np.zeros((1, 1)), 1.0, 0.0)
        fed: dict[str, TensorList] = {}
        if self._normalizer:
            node = self._normalizer.node
            fed = {name: _operand(operands, value) for name, value in node.arguments.items()}
            if not all(batch.is_dense_tensor() for batch in fed.values()):
                return None
            bound = self._normalizer.bind(context, fed)
            try:
                mean, std = np.broadcast_arrays(*bound.checked_columns(channels))
            except (ValueError, SampleError) as error:
                raise blame(node, operands, error) from None
            terms = (mean, bound.scale / std, bound.shift)
        table = np.zeros((len(terms[0]), len(terms), SLOTS), np.float32)
        for row, term in enumerate(terms):
            table[:, row, :channels] = term
        if not fed:
            self._fixed_coefficients[channels] = table
        return table


def _operand(operands: Sequence[TensorList], parameter: Value) -> TensorList:
    return operands[parameter.node.attributes["position"]]
