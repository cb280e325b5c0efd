"""Python runs this as it starts, in each process that has this folder on its PYTHONPATH."""

import importlib
import os
import sys

importlib.import_module("_feedline_finders").install()


def _run_the_hidden_one() -> None:
    """If there is no other `sitecustomize`, this raises the error that `site` expects for that."""
    folder = os.path.dirname(__file__)
    place = sys.path.index(folder) if folder in sys.path else len(sys.path)
    sys.path[:] = [each for each in sys.path if each != folder]
    del sys.modules["sitecustomize"]
    try:
        importlib.import_module("sitecustomize")
    finally:
        sys.path.insert(place, folder)  # some launchers make a child's PYTHONPATH from `sys.path`


if __name__ == "sitecustomize":
    _run_the_hidden_one()
