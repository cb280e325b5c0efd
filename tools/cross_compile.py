"""Compile every kernel for 64-bit ARM Linux, on any machine.

    python -m tools.cross_compile FOLDER

An ARM process finds the code when its NUMBA_CACHE_DIR is FOLDER.
"""

import sys
from pathlib import Path
from typing import Any
from unittest import mock

from feedline._native import compiler, loading

TRIPLE = "aarch64-unknown-linux-gnu"
binding = compiler.binding


def as_on_arm() -> Any:
    """Numba must see the real machine, so this is only for the steps after it."""
    return mock.patch.object(binding, "get_process_triple", lambda: TRIPLE)


class Arm(loading.Target):
    @property
    def folder(self) -> str:
        with as_on_arm():
            return super().folder


def machine_code(portable: Any, target: Arm, native: Any = compiler._machine_code) -> bytes:
    if any(each.name.startswith("llvm.x86.") for each in portable.functions):
        raise RuntimeError("a kernel uses an intrinsic that only x86 has")
    machine = binding.Target.from_triple(TRIPLE).create_target_machine()
    portable.triple, portable.data_layout = TRIPLE, str(machine.target_data)
    with as_on_arm():
        return native(portable, target)


# On import, so that it also holds in worker processes that are not forked.
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
compiler._machine_code = machine_code

if __name__ == "__main__":
    with as_on_arm():
        targets = [Arm(*each) for each in loading.all_targets()]
    folder = Path(sys.argv[1], "kernels")
    compiler.compile_package(folder, targets)
    print(f"{len(list(folder.glob('aarch64-*/*.o')))} kernels are compiled for {TRIPLE}")
