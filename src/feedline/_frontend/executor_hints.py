"""Values for two of `Pipeline`'s tuning hints, which change no result."""

import enum


class StreamPolicy(enum.Enum):
    """For the hint `stream_policy`."""

    UNSPECIFIED = enum.auto()
    SINGLE = enum.auto()
    PER_BACKEND = enum.auto()
    PER_OPERATOR = enum.auto()


class OperatorConcurrency(enum.Enum):
    """For the hint `concurrency`."""

    UNSPECIFIED = enum.auto()
    NONE = enum.auto()
    BACKEND = enum.auto()
    FULL = enum.auto()
