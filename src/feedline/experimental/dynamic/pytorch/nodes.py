"""Readers and operators as nodes of `torchdata.nodes`."""

from collections.abc import Callable, Iterable
from typing import Any

try:
    from torchdata.nodes import BaseNode  # type: ignore[import-not-found]
except ModuleNotFoundError as error:
    problem = f'this needs the package {error.name!r}: pip install "feedline[torchdata]"'
    raise ModuleNotFoundError(problem, name=error.name) from None

__all__ = ["DictMapper", "Reader", "ToTorch"]


class Reader(BaseNode):
    """A reader's outputs as dictionaries. Two of them are "data" and "label" by default."""

    def __init__(
        self,
        reader_type: type,
        *,
        batch_size: int | None,
        output_names: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._reader, self._batch_size = reader_type(**kwargs), batch_size
        self._names = list(output_names or ("data", "label"))

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self._reader.set_state(initial_state["reader"])
        self._items = self._reader.next_epoch(self._batch_size)

    def next(self) -> dict[str, Any]:
        outputs = next(self._items)
        if isinstance(outputs, dict):
            return outputs
        if len(outputs) != len(self._names):
            raise ValueError(f"'output_names' must name the reader's {len(outputs)} outputs")
        return dict(zip(self._names, outputs, strict=True))

    def get_state(self) -> dict[str, Any]:
        return {"reader": self._reader.get_state()}

    def get_metadata(self) -> dict[str, int]:
        return self._reader.get_metadata(self._batch_size)


class _Stage(BaseNode):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self._source = source

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self._source.reset(initial_state)

    def get_state(self) -> dict[str, Any]:
        return self._source.state_dict()


class DictMapper(_Stage):
    """Applies a function to one key of each dictionary."""

    def __init__(self, source: Any, map_fn: Callable[[Any], Any], key: str = "data") -> None:
        super().__init__(source)
        self._function, self._key = map_fn, key

    def next(self) -> dict[str, Any]:
        item = next(self._source)
        return {**item, self._key: self._function(item[self._key])}


class ToTorch(_Stage):
    """Each dictionary as a tuple of CPU tensors, which are ready for any `output_stream`."""

    def __init__(self, source: Any, output_stream: Any = None) -> None:
        super().__init__(source)

    def next(self) -> tuple[Any, ...]:
        return tuple(each.torch() for each in next(self._source).values())
