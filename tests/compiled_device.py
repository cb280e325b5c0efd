"""A device that needs no GPU, and is stricter than the simulator.

It compiles each launch to PTX, and then runs the kernel as compiled CPU code. So it has the real
compiler's refusals and Numba's integer widths, and it is quick enough for photographs.
"""

import functools
import math
import types
from unittest import mock

import numba
import numpy as np

from feedline._devices.dialect import cuda
from feedline._devices.simulator import SimulatedDevice, SimulatedStream

ARCHITECTURES = [(8, 0), (9, 0)]
compiled_to_ptx = set()


@numba.extending.overload(math.fmod, target="cpu")
def _fmod(left, right):
    """The CUDA dialect has it, and CPU Numba only as NumPy's."""
    return lambda left, right: np.fmod(left, right)


def _one_thread(jit):
    """What stands for `cuda` on a grid of one thread."""
    module, local = types.ModuleType("cuda"), types.ModuleType("local")
    module.grid, module.gridsize = jit(lambda _: (0, 0)), jit(lambda _: (1, 1))
    local.array = jit(lambda shape, dtype: np.empty(shape, dtype))
    module.local = local
    return module


_STRICT = numba.njit(boundscheck=True, error_model="numpy")
_FAKES = {_STRICT: _one_thread(_STRICT), None: _one_thread(lambda function: function)}


@functools.cache
def _for_cpu(function, jit):
    def swapped(value):
        if value is cuda:
            return _FAKES[jit]
        is_routine = type(value).__name__ == "CUDADispatcher"
        return _for_cpu(value.py_func, jit) if is_routine else value

    names = {
        x: swapped(y) for x, y in function.__globals__.items() if x in function.__code__.co_names
    }
    cells = tuple(types.CellType(swapped(x.cell_contents)) for x in function.__closure__ or ())
    names |= {"__builtins__": __builtins__, "__name__": function.__module__}
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__, cells)
    return jit(copy) if jit else copy


@functools.cache
def _compile_to_ptx(kernel, signature):
    # A device routine is typed for the current GPU, whatever the kernel is compiled for.
    gpu = types.SimpleNamespace(compute_capability=ARCHITECTURES[0])
    for architecture in ARCHITECTURES:
        with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: gpu):
            ptx, _ = cuda.compile_ptx(kernel.function, signature, cc=architecture)
        assert ".target sm_{}{}".format(*architecture) in ptx
    compiled_to_ptx.add(kernel)


class _CompiledStream(SimulatedStream):
    @staticmethod
    def execute(kernel, arguments):
        from numba.cuda.typing.typeof import typeof

        _compile_to_ptx(kernel, tuple(map(typeof, arguments)))
        has_halves = any(getattr(each, "dtype", None) == np.float16 for each in arguments)
        with np.errstate(all="ignore"):
            _for_cpu(kernel.function, None if has_halves else _STRICT)(
                *arguments
            )  # CPU Numba lacks them


class CompiledDevice(SimulatedDevice):
    def __init__(self):
        pass

    def stream(self):
        return _CompiledStream()
