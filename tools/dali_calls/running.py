"""A call, and the child process in which a library runs it."""

import importlib
import multiprocessing
import operator
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

PATIENCE = 120  # seconds: enough to compile a kernel on a busy machine
FATES = HUNG, DIED = "The process hung", "The process died"


class Tensors(NamedTuple):
    samples: list[np.ndarray]
    layout: str = ""


class Member(NamedTuple):
    """A name in the library's `types`."""

    name: str


@dataclass
class Call:
    operator: str
    """A name in `fn`, or `math.NAME`, or `operator.NAME` for Python's own."""
    inputs: list[Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    branch: list[bool] | None = None
    """Which of two branches each sample takes, if both make the call."""

    def __str__(self) -> str:
        inputs = [_text(each, 0) for each in self.inputs]
        arguments = [f"{name}={_text(each, 6)}" for name, each in self.arguments.items()]
        branch = f" if {self.branch}" if self.branch else ""
        return f"{self.operator}({', '.join(inputs + arguments)}){branch}"


Result = list[Tensors] | str
"""The outputs, or why there are none."""


def _text(value: Any, most: int) -> str:
    if not isinstance(value, Tensors):
        return value.name if isinstance(value, Member) else repr(value)
    small = all(0 < each.size <= most for each in value.samples)
    shown = [
        each.astype(float).round(3).tolist() if small else each.shape for each in value.samples
    ]
    return f"<{value.samples[0].dtype} {value.layout} {str(shown).replace(' ', '')}>"


def run(library: Any, call: Call) -> list[Tensors]:
    def operand(value: Any) -> Any:
        if isinstance(value, Tensors):
            return library.fn.external_source(lambda: value.samples, layout=value.layout or None)
        if isinstance(value, tuple) and "newaxis" in value:
            return tuple(library.newaxis if each == "newaxis" else each for each in value)
        return getattr(library.types, value.name) if isinstance(value, Member) else value

    path = call.operator.split(".")
    root = {"math": library.math, "operator": operator}.get(path[0])
    function = getattr(root, path[1]) if root else reduce(getattr, path, library.fn)

    def operands() -> tuple[list[Any], dict[str, Any]]:
        arguments = {name: operand(value) for name, value in call.arguments.items()}
        return list(map(operand, call.inputs)), arguments

    def graph() -> Any:
        inputs, arguments = operands()
        return _outputs(function, inputs, arguments)

    def branched() -> Any:
        inputs, arguments = operands()
        if operand(Tensors(list(map(np.array, call.branch or ())))):
            outputs = _outputs(function, inputs, arguments)
        else:
            outputs = _outputs(function, inputs, arguments)
        return outputs

    size = next(len(x.samples) for x in call.inputs if isinstance(x, Tensors))
    options = {"batch_size": size, "num_threads": 1, "device_id": None, "prefetch_queue_depth": 1}
    define = library.pipeline_def(**options, seed=1, enable_conditionals=bool(call.branch))
    pipeline = define(branched if call.branch else graph)()
    batches = pipeline.run()
    return [Tensors([np.array(x.at(i)) for i in range(len(x))], x.layout()) for x in batches]


def _outputs(function: Any, inputs: list[Any], arguments: dict[str, Any]) -> tuple[Any, ...]:
    outputs = function(*inputs, **arguments)
    return tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,)


def _serve(name: str, connection: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # DALI's warnings come from C++
    warnings.simplefilter("ignore")
    library = importlib.import_module(name)
    importlib.import_module(f"{name}.math")
    connection.send(None)
    while True:
        call = connection.recv()
        try:
            result: Result = run(library, call)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        connection.send(result)


class Library:
    """Runs calls in a process that is replaced if it aborts or hangs."""

    def __init__(self, name: str, patience: float = PATIENCE) -> None:
        self._name, self._patience = name, patience
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._name, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._connection.recv()

    def run(self, call: Call) -> Result:
        self.send(call)
        return self.receive()

    def send(self, call: Call) -> None:
        with suppress(OSError):  # `receive` finds that it died
            self._connection.send(call)

    def receive(self) -> Result:
        try:
            if self._connection.poll(self._patience):
                return self._connection.recv()
            fate = HUNG
        except (EOFError, OSError):
            fate = DIED
        self._process.kill()
        self._process.join()
        self._start()
        return fate
