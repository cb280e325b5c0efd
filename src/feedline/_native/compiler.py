"""From kernels to object files. Numba writes LLVM's code once, and each CPU gets its own form.

    python -m feedline._native.compiler FOLDER TARGETS [MODULE]

The targets are a name, "host" or "all". Without a module, the folder gets the package's kernels
and loses all others. This runs as a process of its own, as it sets Numba's options.
"""

import ctypes
import functools
import importlib
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ |= {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"}  # optimizing comes later

import numba
import numpy as np
from llvmlite import binding, ir
from numba.np.arrayobj import populate_array

from feedline._native import calling, loading
from feedline._native.jit import KEPT_APART, MOST_WORDS, ArrayOf, Kernel, kernels_of, routine

_WORD = ir.IntType(64)
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_SPEED = 3
_MOST_PROCESSES = 8


def compile_package(folder: Path, targets: Sequence[loading.Target]) -> None:
    """All but the kernels that serve a GPU, whose modules need its extra."""
    root = Path(__file__).parents[2]
    paths = (path for path in root.glob("feedline/**/*.py") if not path.name.startswith("cuda"))
    defining = [path for path in paths if re.search(rb"\n@\w*kernel\b", path.read_bytes())]
    names = [".".join(path.relative_to(root).with_suffix("").parts) for path in defining]
    names.sort(key=lambda name: ".jpeg." not in name)  # these take longest
    with ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_PROCESSES)) as pool:
        compiled = pool.map(
            functools.partial(compile_module, folder=folder, targets=targets), names
        )
        keys = {key for each in compiled for key in each}
    for path in folder.glob("*/*"):
        if path.stem not in keys:
            path.unlink()


def compile_module(name: str, folder: Path, targets: Sequence[loading.Target]) -> list[str]:
    """Write each of its kernels that the folder lacks. Returns the keys of them all."""
    kernels = kernels_of(importlib.import_module(name)).values()
    for kernel in kernels:
        missing = [x for x in targets if not loading.stored_code(kernel, folder, x)]
        portable = _portable_code(kernel) if missing else None
        for target in missing:
            path = folder / target.folder / f"{kernel.key}.o"
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.urandom(8).hex()}")
            draft.write_bytes(loading.sealed(_machine_code(portable, target)))
            draft.replace(path)
    return [kernel.key for kernel in kernels]


def _portable_code(kernel: Kernel[..., Any]) -> Any:
    """A module whose one public function is the kernel's entry."""
    types = tuple(map(_numba_type, kernel.parameters))
    results = [_SCALARS[each] for each in kernel.results]
    returned = numba.types.Tuple(results) if len(results) > 1 else (*results, numba.none)[0]
    dispatcher = routine(kernel.function).for_numba  # type: ignore[attr-defined]
    dispatcher.compile(returned(*types))
    compiled = dispatcher.overloads[types]
    module = binding.parse_assembly(str(_entry(kernel, compiled)))
    module.link_in(binding.parse_assembly(compiled.library.get_llvm_str()))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != kernel.key:
            value.linkage = "internal"
    for function in (each for each in module.functions if KEPT_APART in each.name):
        function.add_function_attribute("noinline")
    return module


def _numba_type(parameter: Any) -> Any:
    if isinstance(parameter, ArrayOf):
        return numba.types.Array(numba.from_dtype(np.dtype(parameter.element)), parameter.rank, "C")
    return _SCALARS[parameter]


def _entry(kernel: Kernel[..., Any], compiled: Any) -> Any:
    """The native form that `calling` describes. It returns whether the kernel raised an error."""
    context, signature = compiled.target_context, compiled.signature
    module = context.codegen()._create_empty_module("entry")
    is_caller = kernel is calling.call_from_python  # which Python itself calls
    parameters = [_WORD] * 3 if is_caller else [_WORD.as_pointer()] * 2
    entry = ir.Function(module, ir.FunctionType(_WORD, parameters), kernel.key)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = entry.args if is_caller else _read(context, builder, signature.args, entry.args[0])
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    if is_caller:
        builder.ret(result)
        return module
    for number, kind in enumerate(kernel.results):
        value = builder.extract_value(result, number) if len(kernel.results) > 1 else result
        word = builder.bitcast(value, _WORD) if kind is float else builder.zext(value, _WORD)
        builder.store(word, builder.gep(entry.args[1], [_WORD(number)]))
    builder.ret(builder.zext(status.is_error, _WORD))
    return module


def _read(context: Any, builder: Any, types: Sequence[Any], words: Any) -> list[Any]:
    places = iter(range(1, MOST_WORDS))

    def word() -> Any:
        return builder.load(builder.gep(words, [_WORD(next(places))]))

    def value(kind: Any) -> Any:
        if kind == numba.float64:
            return builder.bitcast(word(), ir.DoubleType())
        if not isinstance(kind, numba.types.Array):
            return word() if kind == numba.int64 else builder.trunc(word(), ir.IntType(1))
        array = context.make_array(kind)(context, builder)
        data, extents = (
            builder.inttoptr(word(), array.data.type),
            [word() for _ in range(kind.ndim)],
        )
        strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for extent in extents[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        return populate_array(array, data, extents, strides, strides[-1], meminfo=None)._getvalue()

    return list(map(value, types))


def _machine_code(portable: Any, target: loading.Target) -> bytes:
    features = [f"+{feature}" for feature in target.features.split()]
    if "+avx512vbmi" in features:  # these CPUs keep their clock rate with the widest vectors
        features.append("-prefer-256-bit")
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        target.cpu,
        ",".join(features),
        opt=_SPEED,
        reloc="static" if target.cpu.startswith("x86") else "default",
        jit=True,
    )
    module = portable.clone()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(_SPEED))
    passes.getModulePassManager().run(module, passes)
    for value in (*module.functions, *module.global_variables):
        is_needed = value.is_declaration and not value.name.startswith("llvm.")
        # On Windows, `pythonapi` has only Python's functions, and not the C library's.
        if is_needed and os.name == "posix" and not hasattr(ctypes.pythonapi, value.name):
            raise RuntimeError(f"a kernel needs {value.name}, which only Numba's runtime has")
    return machine.emit_object(module)


if __name__ == "__main__":
    place, wanted, *module = sys.argv[1:]
    wanted = loading.host_target().name if wanted == "host" else wanted
    chosen = [target for target in loading.all_targets() if wanted in (target.name, "all")]
    if module:
        compile_module(module[0], Path(place), chosen)
    else:
        compile_package(Path(place), chosen)
