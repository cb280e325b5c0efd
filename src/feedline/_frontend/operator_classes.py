"""Operators as objects, which take their arguments when made and when called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from feedline._frontend.calls import call, documentation
from feedline._frontend.external_source import external_source
from feedline._ir.errors import ArgumentError, Origin


class OperatorObject:
    _op: ClassVar[str]

    def __init__(self, **arguments: Any) -> None:
        self._arguments = {name: value for name, value in arguments.items() if value is not None}
        self._origin = Origin.here(self._op)

    @property
    def device(self) -> str:
        return self._arguments.get("device", "cpu")

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        with self._citing_both_lines():
            return call(self._op, inputs, self._with(arguments))

    @contextmanager
    def _citing_both_lines(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            if Origin.here(self._op) == self._origin:
                raise
            raise ArgumentError(f"{error}\n{self._origin.cite('was made here')}") from None

    def _with(self, arguments: dict[str, Any]) -> dict[str, Any]:
        later = {name: value for name, value in arguments.items() if value is not None}
        for name in later.keys() & self._arguments.keys() - {"name"}:
            problem = f"{name!r} was already given when the operator was made"
            raise ArgumentError(Origin.here(self._op).cite(problem))
        return self._arguments | later


class ExternalSource(OperatorObject):
    __doc__ = external_source.__doc__
    _op = "external_source"

    def __init__(
        self, source: Any = None, num_outputs: int | None = None, **arguments: Any
    ) -> None:
        super().__init__(source=source, num_outputs=num_outputs, **arguments)

    def __call__(self, **arguments: Any) -> Any:  # type: ignore[override]
        with self._citing_both_lines():
            return external_source(**self._with(arguments))


class Compose:
    """Operators applied one after another, each to the outputs of the one before."""

    def __init__(self, op_list: Sequence[Callable[..., Any]]) -> None:
        self._operators = list(op_list)

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        """Keyword arguments go to the first operator."""
        outputs: Any = inputs
        for operator in self._operators:
            outputs = operator(*inputs, **arguments)
            inputs, arguments = (
                tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,),
                {},
            )
        return outputs


def operator_object_class(op: str) -> type[OperatorObject]:
    return type(op, (OperatorObject,), {"_op": op, "__doc__": documentation(op)})
