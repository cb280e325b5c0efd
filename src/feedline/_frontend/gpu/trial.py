"""The child process, which runs a small graph for each kind of kernel beside the interpreter.

A graph launches all kernels of its kind, and no other but copies.
"""

import faulthandler
import functools
import io
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedline import fn, math, types
from feedline._devices import driver
from feedline._devices.interface import Device, OutOfMemory
from feedline._frontend.decorator import pipeline_def
from feedline._frontend.gpu import verdicts
from feedline._storage.device_tensors import TensorGPU, TensorListGPU
from feedline._storage.tensors import TensorList

# The samples differ in shape, and the first has more pixels than a block has threads.
_SIZES = ((17, 19), (6, 5))
BATCH_SIZE = len(_SIZES)
_LINEAR: dict[str, Any] = {"interp_type": types.INTERP_LINEAR}  # so a tie moves no pixel far

_FLOAT_TOLERANCE = 2e-3  # a GPU fuses multiplies and adds, and a float16 may then round otherwise
_MOST_ROUNDED_OTHERWISE = 0.05
_LONGEST_FAILURE = 500


class Case(NamedTuple):
    graph: Callable[[], Any]
    is_exact: bool


def _pictures() -> list[np.ndarray]:
    generator = np.random.default_rng(1)
    return [generator.integers(0, 256, (*size, 3), np.uint8) for size in _SIZES]


def _fed(samples: Sequence[np.ndarray], layout: str = "") -> Any:
    return fn.external_source(lambda: list(samples), layout=layout)


def _images() -> Any:
    return _fed(_pictures(), "HWC").gpu()


def _copies() -> Any:
    return fn.copy(images := _images()), fn.reshape(images, shape=[-1])


def _bfloat16() -> Any:
    reals = [(each / 7 - 9).astype(np.float32) for each in _pictures()]
    return fn.reinterpret(fn.cast(_fed(reals).gpu(), dtype=types.BFLOAT16), dtype=types.UINT16)


def _sampling() -> Any:
    resized = fn.resize(_images(), size=[9, 11], dtype=types.FLOAT)
    terms: dict[str, Any] = {"mean": [120.0, 110.0, 100.0], "std": [60.0, 55.0, 50.0]}
    return (
        fn.resize(_images(), size=[12, 10]),
        fn.crop_mirror_normalize(resized, mirror=1, dtype=types.FLOAT16, **terms),
        fn.crop_mirror_normalize(_images(), crop=[5, 4], **terms),
        fn.flip(_images()),
    )


def _arithmetic() -> Any:
    images = _images()
    whole = fn.cast(images, dtype=types.INT32)
    return (
        fn.cast(math.sqrt(images * 0.37 + 1) * 30, dtype=types.UINT8),
        (whole - 100) // (whole % 7 + 1) + (whole > 128),
    )


def _color() -> Any:
    return fn.color_twist(_images(), hue=25.0, saturation=1.2, brightness=0.9, contrast=1.1)


def _color_lookup() -> Any:
    keys = list(range(0, 256, 2))
    return fn.lookup_table(_images(), keys=keys, values=[x / 4 for x in keys], default_value=-1)


def _blur() -> Any:
    return fn.gaussian_blur(_images(), sigma=0.9, window_size=5)


def _warp_matrix() -> Any:
    matrix = [0.913, 0.217, -0.731, -0.183, 1.071, 0.377]
    return fn.warp_affine(_images(), matrix=matrix, fill_value=9, **_LINEAR)


def _warp_maps() -> Any:
    rows, columns = zip(*(np.indices(size, np.float32) for size in _SIZES), strict=True)
    across, down = _fed([x * 0.913 + 0.31 for x in columns]), _fed([y * 0.871 for y in rows])
    return fn.remap(_images(), across.gpu(), down.gpu())


def _warp_displacement() -> Any:
    images = _images()
    return fn.water(images, **_LINEAR), fn.sphere(images, **_LINEAR), fn.jitter(images)


def _gather() -> Any:
    images = _images()
    window: dict[str, Any] = {"start": [-1, 2], "shape": [5, 6], "axes": [0, 1]}
    return (
        fn.transpose(images, perm=[2, 0, 1]),
        fn.pad(images, fill_value=7),
        fn.slice(images, out_of_bounds_policy="pad", dtype=types.FLOAT, **window),
        images[1:, ::-2],
    )


def _erase() -> Any:
    return fn.erase(_images(), anchor=[1, 2], shape=[4, 2], axes=[0, 1], fill_value=[1, 2, 3])


def _jpeg() -> Any:
    files = []
    for picture, subsampling in zip(_pictures(), ("4:2:0", "4:4:4"), strict=True):
        Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    return fn.decoders.image(_fed(files), device="mixed")


CASES = {
    "copies": Case(_copies, is_exact=True),
    "arithmetic": Case(_arithmetic, is_exact=False),
    "bfloat16": Case(_bfloat16, is_exact=True),
    "blur": Case(_blur, is_exact=False),
    "color": Case(_color, is_exact=False),
    "color_lookup": Case(_color_lookup, is_exact=True),
    "erase": Case(_erase, is_exact=True),
    "gather": Case(_gather, is_exact=True),
    "jpeg": Case(_jpeg, is_exact=True),
    "sampling": Case(_sampling, is_exact=False),
    "warp_displacement": Case(_warp_displacement, is_exact=False),
    "warp_maps": Case(_warp_maps, is_exact=False),
    "warp_matrix": Case(_warp_matrix, is_exact=False),
}


def main(index: int, kinds: Sequence[str]) -> None:
    """Report on opening the GPU, and then on each kind, up to the first failure."""
    _report(functools.partial(_open, index))
    for kind in kinds:
        _report(functools.partial(check, driver.open_device(index), kind))
    os._exit(0)


def check(device: Device, kind: str) -> None:
    """Raise unless the kernels of this kind agree with the interpreter."""
    case = CASES[kind]
    define = pipeline_def(batch_size=BATCH_SIZE, num_threads=1, seed=1, prefetch_queue_depth=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The interpreter uses no GPU")
        with define(case.graph)(backend="interpreter") as reference:
            expected = reference.run()
    with define(case.graph)(device_id=device.index) as pipeline:
        outputs = pipeline.run()
    for number, (batch, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if not isinstance(batch, TensorListGPU):
            raise ValueError(f"output {number} was not made on the GPU")
        if not _agrees(batch.as_cpu(), wanted, case.is_exact):
            raise ValueError(f"output {number} differs from the CPU's")
    if kind == verdicts.BASICS:
        returned = TensorGPU(device.borrow(outputs[0][0])).as_cpu()
        if not np.array_equal(returned, expected[0].at(0)):
            raise ValueError("a sample changed on its way through DLPack")


def _open(index: int) -> None:
    from feedline._ops.cuda import KernelWarning

    device = driver.open_device(index)
    device.synchronize()
    # Here every kernel runs, and none may leave its work to the CPU.
    verdicts.known.update({(device.identity, kind): verdicts.Verdict() for kind in CASES})
    warnings.simplefilter("error", KernelWarning)


def _report(action: Callable[[], None]) -> None:
    # If the parent is killed, a kernel that hangs must not keep the GPU for good.
    faulthandler.dump_traceback_later(2 * verdicts.PATIENCE, exit=True)
    verdict = verdicts.Verdict()
    try:
        action()
    except Exception as error:
        failure = " ".join(str(error).split())[:_LONGEST_FAILURE] or repr(error)
        is_short_of_memory = isinstance(error, OutOfMemory | MemoryError) or (
            "out of memory" in str(error).lower().replace("_", " ")
        )
        verdict = verdicts.Verdict(failure, lasts=not is_short_of_memory)
    print(f"\n{verdicts.MARK}{json.dumps(verdict)}", flush=True)
    if verdict.failure:
        os._exit(0)  # a poisoned context may hang in an orderly exit


def _agrees(batch: TensorList, wanted: TensorList, is_exact: bool) -> bool:
    if any(x() != y() for x, y in [(batch.shape, wanted.shape), (batch.layout, wanted.layout)]):
        return False
    if batch.dtype != wanted.dtype:
        return False
    ours, theirs = (np.asarray(x.as_reshaped_tensor([-1]), np.float64) for x in (batch, wanted))
    if is_exact:
        return np.array_equal(ours, theirs)
    if batch.dtype.numpy.kind == "f":
        return np.allclose(ours, theirs, _FLOAT_TOLERANCE, _FLOAT_TOLERANCE)
    return bool(
        abs(ours - theirs).max() <= 1 and (ours != theirs).mean() <= _MOST_ROUNDED_OTHERWISE
    )
