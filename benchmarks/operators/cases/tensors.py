import io
from typing import Any

import numpy as np

from benchmarks.operators.inputs import BATCH_SIZE, Case, Inputs

_MEANS = np.float32([124, 116, 104])


def _clips(d: Inputs) -> Any:
    return d.feed(np.repeat(d.pixels(112)[:, np.newaxis], 8, 1), "FHWC")


def _signals(d: Inputs) -> Any:
    lengths = d.random.integers(8_000, 16_000, BATCH_SIZE)
    return d.feed([d.random.random(length, np.float32) for length in lengths])


def _classes(d: Inputs, count: int, *shape: int) -> Any:
    return d.feed(d.random.integers(0, count, (BATCH_SIZE, *shape), np.int32))


def _npy_files(d: Inputs) -> Any:
    files = [io.BytesIO() for _ in range(BATCH_SIZE)]
    for file, pixels in zip(files, d.pixels(), strict=True):
        np.save(file, pixels)
    return d.feed([np.frombuffer(file.getvalue(), np.uint8).copy() for file in files])


def _inflate(d: Inputs) -> Any:
    # One LZ4 block: a literal, a match that repeats it, and five more literals.
    block = np.uint8([0x1F, 7, 1, 0, *[255] * 588, 0, 0x50, *[7] * 5])
    return d.fn.decoders.inflate(d.feed([block] * BATCH_SIZE), shape=[255 * 588 + 25])


_inflate.lacks_peer = True  # type: ignore[attr-defined]


def _reduction(name: str, dtype: Any, **arguments: Any) -> Case:
    return lambda d: getattr(d.fn.reductions, name)(d.images(dtype), **arguments)


def _spread(name: str) -> Case:
    return lambda d: getattr(d.fn.reductions, name)(d.images(), _MEANS, axes=[0, 1])


def _function(name: str) -> Case:
    return lambda d: getattr(d.math, name)(d.numbers(0.1, 0.9, (224, 224)))


CASES: dict[str, Case] = {
    "arithmetic, by channel": lambda d: d.images() - _MEANS,
    "arithmetic, by mask": lambda d: d.images() * d.numbers(0, 1, (224, 224, 1)),
    "arithmetic, by number": lambda d: d.images() * 0.5,
    "arithmetic, comparison": lambda d: d.images() < 128,
    "arithmetic, integer division": lambda d: d.images() // 3,
    "arithmetic, of images": lambda d: d.images(np.float32) + d.images(np.float32),
    "arithmetic, of scalars": lambda d: d.fn.random.uniform() * 2 + 1,
    "cast_like": lambda d: d.fn.cast_like(d.images(), d.numbers(0, 1)),
    "cat": lambda d: d.fn.cat(d.images(), d.images()),
    "cat, channels": lambda d: d.fn.cat(d.images(), d.images(), axis=2),
    "constant": lambda d: d.fn.constant(fdata=[1.0, 2.0, 3.0]),
    "copy": lambda d: d.fn.copy(d.images()),
    "decoders.inflate": _inflate,
    "decoders.numpy": lambda d: d.fn.decoders.numpy(_npy_files(d)),
    "element_extract": lambda d: d.fn.element_extract(_clips(d), element_map=[3]),
    "expand_dims": lambda d: d.fn.expand_dims(d.images(), axes=[0]),
    "full": lambda d: d.fn.full(d.numbers(0, 1), shape=[224, 224]),
    "full_like": lambda d: d.fn.full_like(d.images(), np.uint8([1, 2, 3])),
    "get_property": lambda d: d.fn.get_property(d.images(), key="layout"),
    "indexing, channels reversed": lambda d: d.images()[:, :, ::-1],
    "indexing, steps": lambda d: d.images()[::2, ::2],
    "indexing, window": lambda d: d.images(side=256)[16:240, 16:240],
    "math.clamp": lambda d: d.math.clamp(d.images(np.float32), 20, 200),
    "math.max": lambda d: d.math.max(d.images(), 100),
    "math.pow": lambda d: d.math.pow(d.numbers(0.1, 0.9, (224, 224)), 2.2),
    **{f"math.{name}": _function(name) for name in ("exp", "floor", "log", "rsqrt", "sin", "tanh")},
    "normalize": lambda d: d.fn.normalize(d.images(np.float32)),
    "normalize, batch": lambda d: d.fn.normalize(d.images(), axes=[0, 1], batch=True),
    "normalize, by channel": lambda d: d.fn.normalize(d.images(), axes=[0, 1]),
    "normalize, given": lambda d: d.fn.normalize(d.images(), mean=120.0, stddev=60.0),
    "one_hot": lambda d: d.fn.one_hot(_classes(d, 1000, 1), num_classes=1000),
    "one_hot, map": lambda d: d.fn.one_hot(_classes(d, 8, 128, 128), num_classes=8),
    "ones": lambda d: d.fn.ones(shape=[224, 224]),
    "ones_like": lambda d: d.fn.ones_like(d.images()),
    "pad": lambda d: d.fn.pad(d.images(), axes=[0, 1], shape=[256, 256]),
    "pad, signals": lambda d: d.fn.pad(_signals(d)),
    "permute_batch": lambda d: d.fn.permute_batch(d.images(), indices=[*range(BATCH_SIZE)][::-1]),
    **{
        f"reductions.{name}{title}": _reduction(name, dtype, **arguments)
        for name in ("max", "mean", "mean_square", "min", "rms", "sum")
        for title, dtype, arguments in (
            ("", np.uint8, {}),
            (", by channel", np.uint8, {"axes": [0, 1]}),
            (", float", np.float32, {}),
        )
    },
    "reductions.mean, of channels": _reduction("mean", np.uint8, axes=[2]),
    "reductions.std_dev": _spread("std_dev"),
    "reductions.variance": _spread("variance"),
    "reinterpret": lambda d: d.fn.reinterpret(d.images(), dtype=d.types.INT8),
    "reshape": lambda d: d.fn.reshape(d.images(), shape=[-1, 3]),
    "sequence_rearrange": lambda d: d.fn.sequence_rearrange(_clips(d), new_order=[7, 5, 3, 1]),
    "slice": lambda d: d.fn.slice(d.images(side=256), start=[16, 16], shape=[224, 224]),
    "slice, padded": lambda d: d.fn.slice(
        d.images(), start=[-16, -16], shape=[256, 256], out_of_bounds_policy="pad"
    ),
    "slice, signals": lambda d: d.fn.slice(_signals(d), start=[500], shape=[7000], axes=[0]),
    "squeeze": lambda d: d.fn.squeeze(d.numbers(0, 1, (224, 224, 1)), axes=[2]),
    "stack": lambda d: d.fn.stack(d.images(), d.images()),
    "transpose": lambda d: d.fn.transpose(d.images(), perm=[2, 0, 1]),
    "transpose, to channels last": lambda d: d.fn.transpose(
        d.numbers(0, 1, (3, 224, 224)), perm=[1, 2, 0]
    ),
    "zeros": lambda d: d.fn.zeros(shape=[224, 224]),
    "zeros_like": lambda d: d.fn.zeros_like(d.images()),
}
