"""The pickler that sends `parallel` sources to worker processes, under DALI's name for it."""

from feedline._dali_alias import missing_names_of as _missing_names_of
from feedline._data.parallel import MarkedByValue as DaliCallbackPickler

__all__ = ["DaliCallbackPickler"]
__getattr__ = _missing_names_of(__name__)
