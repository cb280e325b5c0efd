"""The arguments of `external_source`, which takes more forms than other operators."""

import inspect
from typing import Any

from feedline._frontend.calls import call, documentation
from feedline._ir.errors import ArgumentError, Origin
from feedline._runtime.pulled_source import is_iterable, takes_an_argument

_CYCLES = {None: "no", False: "no", True: "quiet"}


def external_source(source: Any = None, num_outputs: int | None = None, **arguments: Any) -> Any:
    cycle = arguments.pop("cycle", None)
    cycle = _CYCLES.get(cycle, cycle)
    if problem := _problem(source, cycle, arguments.get("parallel")):
        raise ArgumentError(Origin.here("external_source").cite(problem))
    for name in ("layout", "dtype", "ndim"):
        value = arguments.get(name)
        if isinstance(value, list | tuple):
            blank = "" if name == "layout" else -1
            arguments[name] = [blank if each is None else each for each in value]
        elif value is not None and isinstance(num_outputs, int):
            arguments[name] = [value] * num_outputs
    if arguments.pop("cuda_stream", None) is not None:
        arguments["synchronizes"] = True
    arguments |= {"source": source, "num_outputs": num_outputs, "cycle": cycle}
    outputs = call("external_source", (), arguments)
    return [outputs] if num_outputs == 1 else outputs


external_source.__doc__ = documentation("external_source")


def _problem(source: Any, cycle: Any, parallel: Any) -> str | None:
    if source is None:
        return None
    if not (is_iterable(source) or callable(source)):
        return f"'source' must be callable or iterable, not {type(source).__name__}"
    if parallel and not (is_iterable(source) or takes_an_argument(source)):
        return "a 'parallel' callable must take one argument, which says what it is to return"
    if cycle != "no" and (inspect.isgenerator(source) or not is_iterable(source)):
        return "'cycle' needs a source that can start again: a collection or a generator function"
    return None
