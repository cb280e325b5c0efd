"""The backends by name."""

from feedline.backends import interpreter
from feedline.backends.cpu import selection
from feedline.backends.step import Backend

BACKENDS: dict[str, Backend] = {"cpu": selection.step_for, "interpreter": interpreter.step_for}
