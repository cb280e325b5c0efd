"""The `feedline` command."""

from feedline.cli.application import app

__all__ = ["app"]
