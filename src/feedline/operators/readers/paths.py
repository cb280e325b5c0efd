import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_START, _NAME_START, _END = range(3)


class Paths(Sequence[str]):
    """File names, kept as C strings in one buffer: kernels can open them, and millions fit."""

    def __init__(self, text: np.ndarray, spans: np.ndarray) -> None:
        self.text, self._spans = text, spans

    @classmethod
    def under(cls, root: str, names: Sequence[str]) -> "Paths":
        prefix = os.path.join(root, "")
        prefixes = ["" if os.path.isabs(name) else prefix for name in names]
        joined = "".join(f"{head}{name}\0" for head, name in zip(prefixes, names, strict=True))
        text = np.frombuffer(bytearray(os.fsencode(joined)), np.uint8)
        ends = np.flatnonzero(text == 0)
        if len(ends) != len(names):
            raise ValueError("a file name holds a null character")
        starts = np.concatenate([[0], ends[:-1] + 1])
        skipped = np.array(list(map(bool, prefixes))) * len(os.fsencode(prefix))
        return cls(text, np.stack([starts, starts + skipped, ends]))

    @property
    def starts(self) -> np.ndarray:
        """Where each full path begins in `text`."""
        return self._spans[_START]

    def select(self, indices: np.ndarray) -> "Paths":
        return Paths(self.text, self._spans.take(indices, 1))

    def full(self, index: int) -> str:
        return self._decode(_START, index)

    def identity(self) -> Iterator[bytes]:
        """The files' last names, which stay the same when a dataset is moved."""
        for index in range(len(self)):
            yield os.fsencode(os.path.basename(self[index])) + b"\0"

    def __len__(self) -> int:
        return self._spans.shape[1]

    def __getitem__(self, index: Any) -> Any:
        """The name as the user gave it, without the root."""
        return self._decode(_NAME_START, index)

    def _decode(self, start: int, index: int) -> str:
        return os.fsdecode(
            self.text[self._spans[start, index] : self._spans[_END, index]].tobytes()
        )
