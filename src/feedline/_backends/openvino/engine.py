"""OpenVINO itself."""

import functools
import os
from typing import Any

from feedline._ir.extras import import_extra


@functools.cache
def core() -> Any:
    # Importing the package reports to Intel unless this is set. It is read at each report.
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import_extra("onnx", "openvino")
    return import_extra("openvino", "openvino").Core()


def compiled(model: Any, workers: int) -> Any:
    """A stream of one thread for each worker, which sleeps while that runs its request."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "NUM_STREAMS": str(workers),
        "INFERENCE_NUM_THREADS": workers,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    return core().compile_model(core().read_model(model.SerializeToString()), "CPU", settings)
