"""Errors that cite the line of the user's program."""

import difflib
import linecache
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class PipelineError(RuntimeError):
    """A pipeline could not be built, or could not make a batch."""


class ArgumentError(PipelineError, TypeError, ValueError):
    """An argument is unknown, missing, of the wrong type or out of range."""


class SampleError(Exception):
    """One sample of a batch is at fault. The backend finds its source, unless that is given."""

    def __init__(self, index: int, cause: str, source: str = "", is_mistake: bool = False) -> None:
        super().__init__(cause)
        self.index, self.source = int(index), source
        self.is_mistake = is_mistake
        """Whether the data is not to blame, even in an operator that usually blames it."""


class Mistake(ValueError):
    """From a reader's `sample`: the arguments are at fault, and not the sample."""


class BadSample(NamedTuple):
    """A sample that could not be read or decoded."""

    source: str
    reason: str


class BadSampleError(PipelineError):
    """The data is at fault, so another sample in this slot might do."""

    slot: int
    sample: BadSample


class Origin(NamedTuple):
    """Where the user called an operator. Nodes made by passes keep their source's origin."""

    operator: str
    file: str = ""
    line: int = 0

    @classmethod
    def here(cls, operator: str) -> "Origin":
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith(_PACKAGE_PREFIX):
            frame = frame.f_back
        return cls(operator, frame.f_code.co_filename, frame.f_lineno) if frame else cls(operator)

    def cite(self, problem: object) -> str:
        if not self.file:
            return f"{self.operator}: {problem}"
        code = linecache.getline(self.file, self.line).strip()
        place = f'  File "{self.file}", line {self.line}\n    {code}'
        return f"{self.operator}: {problem}\n{place}".rstrip()


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, if some choice is spelt much like the word."""
    near = difflib.get_close_matches(word, sorted(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
