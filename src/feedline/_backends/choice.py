"""The backends by name."""

import functools
from collections.abc import Sequence

from feedline._backends import interpreter
from feedline._backends.cpu import selection
from feedline._backends.step import Backend
from feedline._passes.manager import Pass

BACKENDS = ("cpu", "interpreter", "openvino")


def host_backend(name: str, workers: int) -> tuple[Backend, Sequence[Pass]]:
    """A backend that uses no GPU, and the passes by which it claims primitives for its steps."""
    if name != "openvino":
        return interpreter.step_for if name == "interpreter" else selection.step_for, ()
    from feedline._backends.openvino import engine
    from feedline._backends.openvino.grouping import group_for_openvino
    from feedline._backends.openvino.selection import step_for

    engine.core()  # a missing extra is reported whatever the graph holds
    return functools.partial(step_for, workers=workers), [group_for_openvino]
