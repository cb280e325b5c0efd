"""The operator behind a class that a user registers."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numba
from numba.core.errors import NumbaError

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator


class CompiledOperator(SampleOperator):
    declaration: ClassVar[type]
    compiled: ClassVar[Callable[..., None]]
    parameters: ClassVar[list[str]]
    """The arguments that `run` takes after the output and the inputs."""

    def infer(self, *inputs: TensorType) -> TensorType:
        declared: Any = object.__new__(self.declaration)
        is_concrete = hasattr(self, "sample_index")
        for name in self.schema:
            setattr(
                declared, name, getattr(self, name) if is_concrete or self.known(name) else None
            )
        result = declared.infer(*inputs)
        if not isinstance(result, TensorType):
            raise ValueError(f"`infer` must return a TensorType, not a {type(result).__name__}")
        return result

    def run(self, *inputs: Sample) -> Sample:
        result = self.infer(*(TensorType.of(*each) for each in inputs))
        if result.dtype is None or not result.shape.is_static:
            raise ValueError(f"`infer` must give a whole type for a sample, but gave {result}")
        out = self.output(result.shape.to_shape(), result.dtype.numpy)
        out.fill(0)  # pooled memory holds other samples
        arguments = [getattr(self, name) for name in self.parameters]
        try:
            type(self).compiled(out, *(each.array for each in inputs), *arguments)
        except (NumbaError, IndexError) as error:
            raise ValueError(f"in `run`: {error}") from None
        return Sample(out, result.layout or "")


def operator_for(declaration: type) -> type[CompiledOperator]:
    """Check a user's class, and make the operator that it describes."""
    run = inspect.getattr_static(declaration, "run", None)
    if not isinstance(run, staticmethod) or not hasattr(declaration, "infer"):
        raise TypeError(f"{declaration.__name__} needs a method `infer` and a static method `run`")
    annotations = inspect.get_annotations(declaration, eval_str=True)
    if taken := [name for name in annotations if name in _RESERVED]:
        raise TypeError(f"{declaration.__name__} can't have an argument called {taken[0]!r}")
    names = list(inspect.signature(run.__func__).parameters)[1:]
    parameters = [name for name in names if name in annotations]
    inputs = len(names) - len(parameters)
    if names[inputs:] != parameters:
        raise TypeError("`run` takes the output, then the inputs, and then arguments by name")
    members = {
        **{name: getattr(declaration, name, None) for name in annotations},
        "__annotations__": annotations,
        "__doc__": declaration.__doc__,
        "arity": (inputs, inputs),
        "declaration": declaration,
        "parameters": parameters,
        "compiled": numba.njit(nogil=True, boundscheck=True)(run.__func__),
    }
    kind: type[CompiledOperator] = type(declaration.__name__, (CompiledOperator,), members)
    if undeclared := annotations.keys() - kind.schema.keys():
        raise TypeError(f"declare {min(undeclared)!r} with `custom.argument(default, doc)`")
    return kind


_RESERVED = {
    *dir(CompiledOperator),
    *CompiledOperator.__annotations__,
    *("context", "device", "name", "node", "output", "preserve", "sample_index", "seed"),
}
