"""The one list of DALI's names that Feedline refuses. They can be imported, and raise on use."""

from fnmatch import fnmatchcase
from typing import Any, NoReturn

_REFUSED = {
    "Paddle has no iterator here. Loop over `Pipeline.run()`, and give each batch's `as_array()` "
    "to `paddle.to_tensor`": "plugin.paddle.*",
    "Triton's DALI backend can't load Feedline's pipelines. Serve what `Pipeline.export_onnx` "
    "writes, or run the pipeline in Triton's Python backend": "plugin.triton.*",
    "FITS is not read. Open the files with astropy in `fn.external_source`": """
        fn.experimental.readers.fits *.experimental.readers.Fits
    """,
    "It needs NVIDIA's optical flow hardware. Call OpenCV's in `fn.python_function`": """
        fn.optical_flow ops.OpticalFlow experimental.dynamic.optical_flow
    """,
    "C++ plugins are built against DALI itself. Write the operator with `feedline.custom` or "
    "`fn.python_function`": """
        plugin_manager.* python_function_plugin backend.Load* backend.GetCxx11AbiFlag
    """,
    "There is no `OpSpec` or `OpSchema`. `help(fn.resize)` lists an operator's arguments, and "
    "`feedline.ir` shows a graph": """
        backend.OpSpec backend.OpSchema backend.*GetSchema* *[A-Z]*.schema *[A-Z]*.spec
    """,
    "It asks about CUDA or NVIDIA's libraries. Use `torch.cuda`, CuPy or `feedline doctor`": """
        backend.*CUDA* backend.Get*Version backend.IsDriverInitialized backend.Stream
        *.current_stream
        backend.check_cuda_runtime backend.cuda_checked backend.RestrictPinnedMemUsage
    """,
    "Outputs are complete when they are returned, so use any stream": "*Pipeline.output_stream",
    "It is one of DALI's inner workings. Use `Pipeline`, `fn`, the tensors and the iterators": """
        internal.* backend.CheckDLPackCapsule backend.DLDeviceType backend.Init backend.initialized
        backend.ExternalContextCheckpoint backend.Pipeline backend.PipelineDebug backend.SharedMem
        backend.deprecation_warning data_node.not_iterable pipeline.WorkerPool
        tensors.Pipeline*Adapter tensors.format_batch tensors.format_tensor
        ops.python_op_factory
        reducers.*_reducer reducers.*_unpickle reducers.set_*_state reducers.dummy_lambda
        reducers.get_global_references_from_nested_code
        plugin.jax.f plugin.numba.address_as_void_pointer *.proxy.DALI*Ref
    """,
    "It is a part of DALI's own transforms. Use the classes of `experimental.torchvision`": """
        *.v2.operator.*Rule *.v2.operator.Operator *.v2.operator.[ag]*_* *.v2.compose.Pipeline*
        *.v2.compose.DEFAULT_* *.v2.compose.to_torch_tensor *.v2.flips.RandomFlip *.v2.pad.Pad?*
    """,
    "It is the type of an argument in an `OpSpec`, which no tensor has. Give layouts as strings, "
    "and features as `tfrecord.FixedLenFeature`": "types.FEATURE types.TENSOR_LAYOUT",
}
_SAME_AS = {"backend_impl.types.": "types.", "backend_impl.": "backend."}


def reason_for(path: str) -> str | None:
    """Why a name such as "feedline.fn.optical_flow" is refused. None if it is not."""
    path = path.removeprefix("feedline.")
    if path.rpartition(".")[2].startswith("_"):
        return None
    for old, new in _SAME_AS.items():
        path = path.replace(old, new)
    listed = ((reason, x) for reason, patterns in _REFUSED.items() for x in patterns.split())
    return next((reason for reason, pattern in listed if fnmatchcase(path, pattern)), None)


class Refused:
    """Stands for a listed name, so that a program which only imports it still runs."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        name = self._path.removeprefix("feedline.")
        raise NotImplementedError(f"Feedline refuses `{name}`. {reason_for(self._path)}.")

    __bool__ = __getitem__ = __iter__ = __mro_entries__ = __call__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # `inspect`, `copy` and notebooks probe for these
            raise AttributeError(name)
        self()

    def __repr__(self) -> str:
        return f"<{self._path}, which Feedline refuses>"
