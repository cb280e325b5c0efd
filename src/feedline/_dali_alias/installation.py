"""Turning the alias on, in this process and in those that it starts."""

import os
import sys

from feedline._dali_alias.startup import _feedline_finders as finders

_STARTUP = os.path.dirname(finders.__file__)


def install_as_dali() -> None:
    """Make imports of `nvidia.dali` give Feedline, here and in the processes started from now on.

    Call it before anything imports DALI. Calling it again does nothing.
    """
    loaded = sys.modules.get(finders.DALI)
    if loaded is not None and loaded is not sys.modules["feedline"]:
        raise RuntimeError(
            "DALI is already imported, so Feedline can't take its place. Call "
            "`feedline.install_as_dali()` before the first import of `nvidia.dali`, "
            "or start the program with `feedline run`."
        )
    install_in_children()
    finders.install()


def install_in_children() -> None:
    if os.pathsep in _STARTUP:
        raise RuntimeError(
            f"PYTHONPATH can't hold {_STARTUP}, as it has a {os.pathsep!r}; "
            "install Feedline in another folder"
        )
    given = os.environ.get("PYTHONPATH")
    others = [each for each in given.split(os.pathsep) if each != _STARTUP] if given else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others])
