"""A pipeline's definition and settings, to and from bytes."""

from dataclasses import asdict, replace
from typing import Any

from feedline._frontend.definition import accept_stored
from feedline._frontend.settings import Settings
from feedline._ir import serialization
from feedline._ir.errors import ArgumentError
from feedline._ir.graph import Graph

_CLUSTER = ("ray_actors", "ray_options")


def dump_pipeline(graph: Graph, settings: Settings) -> bytes:
    stored = asdict(replace(settings, ray_options=None))
    for name in ("index_dir", "index_memory_limit", *_CLUSTER):  # they suit one place
        del stored[name]
    return serialization.dump(graph, stored)


def parse_pipeline(data: bytes | str) -> tuple[Graph, dict[str, Any]]:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        kind = type(data).__name__
        raise ArgumentError(f"'serialized_pipeline' must be bytes, not a {kind}; see 'filename'")
    content = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
    graph, settings = serialization.parse(content, accept_stored)
    for name in ("index_dir", *_CLUSTER):  # a file does not get to choose where we write or run
        settings.pop(name, None)
    return graph, settings
