"""`pipeline_def`: a function that returns nodes becomes one that returns a pipeline."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from feedline._frontend.branching import with_branches as converted
from feedline._frontend.pipeline import Pipeline, as_outputs
from feedline._frontend.settings import NAMES, Settings
from feedline._ir.errors import ArgumentError, refusal, suggest

# A DALI script may have a parameter of its own under any other name, such as `backend`.
_SHARED = {
    *inspect.signature(Pipeline).parameters,
    *("checkpoint", "enable_checkpointing"),
    *("py_callback_pickler", "py_num_workers", "py_start_method"),
} - {"options"}


def pipeline_def(
    fn: Callable[..., Any] | None = None, *, enable_conditionals: bool = False, **defaults: Any
) -> Any:
    """Decorate a function that defines a graph.

    `Pipeline`'s arguments go to the decorator or to the call, where they override. One that the
    function has as a parameter is the function's, though `batch_size`, `seed` and the like also
    fill a setting that the decorator leaves open. With `enable_conditionals`, a node
    may decide an `if`, `and`, `or` or `not` sample by sample, here and in the functions called.
    With `debug=True`, the function runs at each `run`, and a node's `get()` gives its batch.
    """
    if fn is None:
        return functools.partial(pipeline_def, enable_conditionals=enable_conditionals, **defaults)
    own = inspect.signature(fn).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in own.values())

    @functools.wraps(fn)
    def make_pipeline(*inputs: Any, **given: Any) -> Pipeline:
        define = converted(fn) if given.get("enable_conditionals", enable_conditionals) else fn
        if "enable_conditionals" not in own:
            given.pop("enable_conditionals", None)
        passed = {x: y for x, y in given.items() if x in own or (takes_any and x not in NAMES)}
        settings = {x: y for x, y in given.items() if x not in passed}
        settings |= {x: y for x, y in passed.items() if x not in defaults and _is_setting(x, y)}
        for name in settings.keys() - NAMES - {"debug"}:
            problem = f"there is no argument {name!r}.{suggest(name, [*own, *NAMES])}"
            raise refusal(getattr(fn, "__name__", "Pipeline"), problem)
        settings = defaults | settings
        if settings.pop("debug", False):
            from feedline._frontend.debugging import DebugPipeline

            return DebugPipeline(functools.partial(define, *inputs, **passed), **settings)
        pipeline = Pipeline(**settings)
        with pipeline:
            outputs = define(*inputs, **passed)
            if outputs is not None:
                pipeline.set_outputs(*as_outputs(outputs))
        return pipeline

    return make_pipeline


def _is_setting(name: str, value: Any) -> bool:
    """The function may mean something else by the name, as with `checkpoint="model.pt"`."""
    if name == "checkpoint":
        return isinstance(value, bytes)
    try:
        return name in _SHARED and bool(Settings.of({name: value}))
    except ArgumentError:
        return False
