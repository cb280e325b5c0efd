"""Operators that need JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Sharding

from feedline._frontend.calls import call
from feedline._frontend.definition import current
from feedline._ir.errors import refusal
from feedline.plugin.jax._placement import require_fit

__all__ = ["jax_function"]


def jax_function(
    function: Callable[..., Any] | None = None,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] | None = None,
    sharding: Sharding | None = None,
    device: str | None = None,
    preserve: bool = True,
) -> Any:
    """Make an operator of a function of JAX arrays whose first axis is the batch.

    output_layouts: the axis labels of a sample, of all outputs or of each. By default an output
        has those of the input of its number, if their ranks are equal.
    preserve: whether it is called even if its result is not used.
    """
    if sharding is not None:
        problem = "'sharding' is not supported; the function sees one pipeline's batch"
        raise refusal("jax_function", problem)
    if isinstance(output_layouts, str):
        output_layouts = [output_layouts] * num_outputs

    def decorate(compute: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compute)
        def operator(*inputs: Any) -> Any:
            arguments = {
                "function": lambda *batches: compute(
                    *(jax.device_put(require_fit(x)) for x in batches)
                ),
                "num_outputs": num_outputs,
                "output_layouts": output_layouts,
                "device": device,
                "preserve": preserve and bool(current.pipelines),
            }
            outputs = call("array_function", inputs, arguments)
            return outputs if num_outputs else None

        return operator

    return decorate if function is None else decorate(function)
