"""The path under which many scripts find what is in `backend`."""

import sys as _sys

from feedline._dali_alias import missing_names_of as _missing_names_of
from feedline.backend import *  # noqa: F403
from feedline.backend import __all__ as __all__
from feedline.backend import tfrecord, types

__getattr__ = _missing_names_of(__name__)

# Scripts also import from these two as from submodules.
__path__: list[str] = []
_sys.modules.update({f"{__name__}.tfrecord": tfrecord, f"{__name__}.types": types})
