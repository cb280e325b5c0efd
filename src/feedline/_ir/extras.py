"""Packages that come with an extra, and are imported only when they are needed."""

import importlib
from typing import Any

from feedline._ir.errors import PipelineError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        problem = f'this needs the package {error.name!r}: pip install "feedline[{extra}]"'
        raise PipelineError(problem) from None
