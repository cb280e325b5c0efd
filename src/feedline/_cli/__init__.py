"""The `feedline` command."""

from feedline._cli.application import app

__all__ = ["app"]
