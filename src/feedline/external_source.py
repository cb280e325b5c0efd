"""Another of DALI's import paths for `fn.external_source` and `ops.ExternalSource`."""

from feedline._frontend.external_source import external_source
from feedline._frontend.operator_classes import ExternalSource

__all__ = ["ExternalSource", "external_source"]
