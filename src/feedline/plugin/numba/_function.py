"""`numba_function` in both styles."""

from typing import Any

from feedline._frontend.calls import call, documentation
from feedline._frontend.namespaces import OperatorObject
from feedline._ir.errors import refusal

_FOR_SETUP = ("setup_fn", "outs_ndim", "ins_ndim")
_POSITIONAL = (
    *("run_fn", "out_types", "in_types", "outs_ndim", "ins_ndim", "setup_fn", "device"),
    *("batch_processing", "blocks", "threads_per_block"),
)


def numba_function(
    *inputs: Any, blocks: Any = None, threads_per_block: Any = None, **arguments: Any
) -> Any:
    if arguments.get("device") == "gpu" or blocks is not None or threads_per_block is not None:
        problem = (
            "CUDA kernels are not supported; write 'run_fn' for the CPU, and leave out 'device', "
            "'blocks' and 'threads_per_block'"
        )
        raise refusal("numba_function", problem)
    if arguments.get("setup_fn") is not None:
        shapes = call("numba_function.setup", inputs, {x: arguments.get(x) for x in _FOR_SETUP})
        has_several = isinstance(shapes, list) and len(arguments["outs_ndim"]) > 1
        inputs = (*inputs, *(shapes if has_several else [shapes]))
    return call("numba_function", inputs, arguments)


numba_function.__doc__ = documentation("numba_function")


class NumbaFunction(OperatorObject):
    __doc__ = numba_function.__doc__
    _op, _apply = "numba_function", staticmethod(numba_function)

    def __init__(self, *positional: Any, **arguments: Any) -> None:
        super().__init__(
            **dict(zip(_POSITIONAL[: len(positional)], positional, strict=True)), **arguments
        )
