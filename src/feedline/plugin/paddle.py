"""DALI's iterators for Paddle. Each name can be imported, and says on use what replaces it."""

from feedline._dali_alias import missing_names_of as _missing_names_of

__all__: list[str] = []
__getattr__ = _missing_names_of(__name__)
