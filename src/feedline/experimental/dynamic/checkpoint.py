"""The states of readers and generators, saved together."""

import glob
import json
import re
from pathlib import Path
from typing import Any

from feedline._io.access import write_whole

__all__ = ["Checkpoint", "current"]

_SEQUENCE = re.compile(r"\{seq[^}]*\}")


class Checkpoint:
    """An object that is registered after `load` takes its saved state at once."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._objects: dict[str, Any] = {}
        self._states: dict[str, Any] = {}
        self._kinds: dict[str, str] = {}
        self._unapplied: set[str] = set()
        self._filled_by = ""

    is_complete = property(lambda self: self._filled_by == "collect")
    is_loaded = property(lambda self: self._filled_by == "load")
    names = property(lambda self: list(self._objects))

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, name: str) -> bool:
        return name in self._objects

    def register(self, op: Any, name: str | None = None) -> str:
        """Add something that has `get_state` and `set_state`. Returns its name."""
        if name is None:
            known = (key for key, each in self._objects.items() if each is op)
            name = next(known, f"__op_{len(self._objects)}")
        elif name.startswith("__op_"):
            raise ValueError("names that start with '__op_' are reserved")
        if self._filled_by and name not in self._states:
            raise KeyError(f"the checkpoint has no state for {name!r}; `clear` it first")
        self._objects[name] = op
        self._apply(name)
        return name

    def get_state(self, name: str) -> Any:
        return self._states[name]

    def set_state(self, name: str, value: Any, op_type: Any = None) -> None:
        if self.is_complete and name not in self._objects:
            raise KeyError(name)
        if op_type is not None:
            self._kinds[name] = getattr(op_type, "__name__", op_type).rpartition(".")[2]
        self._states[name] = value
        self._unapplied.add(name)

    def collect(self) -> None:
        if extra := self._states.keys() - self._objects.keys():
            raise RuntimeError(f"nothing is registered for the states {sorted(extra)}")
        self._states = {name: each.get_state() for name, each in self._objects.items()}
        self._unapplied, self._filled_by = set(), "collect"

    def restore(self) -> None:
        if self._states and (odd := self._states.keys() ^ self._objects.keys()):
            raise RuntimeError(f"the states and the registered objects differ in {sorted(odd)}")
        for name in self._objects:
            self._apply(name)

    def serialize(self) -> str:
        if not self._states:
            raise RuntimeError("the checkpoint is empty; call `collect` first")
        return json.dumps({"version": 1, "states": {x: str(y) for x, y in self._states.items()}})

    def deserialize(self, data: str) -> None:
        match json.loads(data):
            case {"version": 1, "states": dict(states)}:
                self._states, self._unapplied, self._filled_by = states, set(states), "load"
            case _:
                raise ValueError("this is not a checkpoint of Feedline's eager mode")

    def save(self, filename: str) -> str:
        """`{seq}` in the name becomes the next free number. Returns the path."""
        path = str(filename).format(seq=max(_numbered(str(filename)), default=-1) + 1)
        write_whole(path, self.serialize().encode())
        return path

    def load(self, filename: str) -> str:
        """`{seq}` in the name becomes the highest number there is. Returns the path."""
        path = str(filename).format(seq=max(_numbered(str(filename)), default=0))
        self.deserialize(Path(path).read_text("utf-8"))
        return path

    def _apply(self, name: str) -> None:
        if name in self._unapplied:
            kind = type(self._objects[name]).__name__
            if self._kinds.get(name, kind) != kind:
                raise TypeError(f"the state {name!r} is of a {self._kinds[name]}, not a {kind}")
            self._objects[name].set_state(self._states[name])
            self._unapplied.remove(name)


def _numbered(pattern: str) -> list[int]:
    parts = _SEQUENCE.split(pattern)
    paths = glob.glob("*".join(map(glob.escape, parts))) if len(parts) > 1 else []
    form = re.compile(r"\s*(\d+)".join(map(re.escape, _SEQUENCE.split(Path(pattern).as_posix()))))
    return [int(found[1]) for x in paths if (found := form.fullmatch(Path(x).as_posix()))]


def current() -> Checkpoint:
    """That of the current `EvalContext`."""
    from feedline.experimental.dynamic._context import EvalContext

    return EvalContext.current().checkpoint
