"""Running small graphs in tests, and reading their results as plain arrays."""

import io
from contextlib import closing
from typing import NamedTuple

import numpy as np
from PIL import Image

from feedline import fn, pipeline_def
from feedline._ir.tensor_type import DataType

REFERENCE = {"backend": "interpreter", "optimize": False}


class Output(NamedTuple):
    samples: list
    layout: str


def feed(samples, layout=None, typed=False):
    """A node that gives these samples as every batch. A typed one declares its rank and type."""
    samples = [np.asarray(sample) for sample in samples]
    if not typed:
        return fn.external_source(lambda: samples, layout=layout)
    element = DataType.of(samples[0].dtype)
    return fn.external_source(lambda: samples, layout=layout, dtype=element, ndim=samples[0].ndim)


def pipeline_of(*outputs, batch_size=1, **settings):
    settings = {"num_threads": 2, "seed": 1, "prefetch_queue_depth": 1, **settings}
    return pipeline_def(batch_size=batch_size, **settings)(lambda: outputs)()


def next_outputs(pipeline):
    return [
        Output([np.array(batch.at(index)) for index in range(len(batch))], batch.layout())
        for batch in pipeline.run()
    ]


def run(*outputs, **settings):
    """The outputs of the first iteration."""
    with closing(pipeline_of(*outputs, **settings)) as pipeline:
        return next_outputs(pipeline)


def result(node, **settings):
    """The one sample of a node, which both backends must agree on."""
    tuned = run(node, **settings)[0].samples[0]
    plain = run(node, **settings, **REFERENCE)[0].samples[0]
    assert (tuned.dtype, tuned.shape) == (plain.dtype, plain.shape)
    np.testing.assert_allclose(tuned.astype(float), plain.astype(float), 1e-5, 1e-3)
    return tuned


def noise(*shape, dtype=np.uint8, seed=0):
    return (np.random.default_rng(seed).random(shape) * 255).astype(dtype)


def encode(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


def batches_of(*outputs, **settings):
    """The first iteration's outputs, as users get them."""
    with pipeline_of(*outputs, **settings) as pipeline:
        return pipeline.run()
