"""Stored JSON documents, and a graph as one. Nothing in them is code, and nothing is unpickled."""

import base64
import enum
import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline._ir.errors import Origin, PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import DataType

_PROTOBUF_FIRST_TAGS = (b"\x08", b"\x10", b"\x18", b"\x22")
VERSION = 2
MAX_BYTES = 256 << 20
MAX_NODES = 100_000
_LIMITS = f"{MAX_BYTES >> 20} MiB and {MAX_NODES:,} nodes"

# The arguments that give what version 1 had by default. A stored pipeline gains them when it is
# read, and so does a job that resumes from such a checkpoint. Both then keep their batches.
VERSION_1_SETTINGS: Mapping[str, Any] = {"seed_per_shard": False}
_READERS = "readers."
_OF_ALL_READERS = {"independent": True}
_FOLDERS = {"recursive": False, "include_hidden": True, "skip_broken_links": True}
_FILES = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
_VIDEOS = "mp4 m4v mov mkv webm avi mpg mpeg m2ts flv ogv wmv 3gp ivf ts mts mxf"
_PERMUTES = {"shuffle_window": 0}
_VIDEO_READER = {
    **_FOLDERS,
    "relative_to": "cwd",
    "file_filters": tuple(f"*.{ending}" for ending in _VIDEOS.split()),
}
_BY_OPERATOR: Mapping[str, Mapping[str, Any]] = {
    "external_source": {"sharded": True},
    "readers.file": {**_FOLDERS, "file_filters": tuple(f"*.{ending}" for ending in _FILES.split())},
    "readers.numpy": {**_FOLDERS, "file_filter": "*.npy"},
    "readers.video": _VIDEO_READER,
    "readers.video_resize": _VIDEO_READER,
    "experimental.readers.video": _VIDEO_READER,
    "readers.nemo_asr": {"relative_to": "cwd"},
    **dict.fromkeys([f"readers.{x}" for x in ("blend", "caffe", "caffe2", "mxnet")], _PERMUTES),
    "readers.tfrecord": {**_PERMUTES, "optional_features": ("*",)},
    "readers.webdataset": {
        **_PERMUTES,
        "missing_component_behavior": "empty",
        "case_sensitive_extensions": True,
        "dotted_keys": False,
        "repeated_keys": False,
        "follow_symlinks": False,
        "include_hidden": True,
    },
    "readers.coco": {
        "category_order": "file",
        "fix_negative_boxes": False,
        "allow_no_objects": True,
        "output_frame": "as_written",
    },
}


def seal(kind: str, version: int, content: Mapping[str, Any]) -> bytes:
    head = {"format": f"feedline.{kind}", "version": version, "sha256": _digest(version, content)}
    return json.dumps({**head, **content}).encode()


def unseal(data: bytes, kind: str, newest: int) -> tuple[int, dict[str, Any]]:
    """The version and the content, or a ValueError with the reason."""
    if data[:1] in _PROTOBUF_FIRST_TAGS:
        raise ValueError(f"it looks like DALI's protobuf format; save the {kind} with Feedline")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        reason = f"it is damaged or not JSON ({error})" if data else "it is empty"
        raise ValueError(reason) from None
    if not isinstance(document, dict) or document.pop("format", None) != f"feedline.{kind}":
        raise ValueError(f"it is JSON, but not a Feedline {kind}")
    found = document.pop("version", None)
    if isinstance(found, int) and found > newest:
        raise ValueError(f"its format version, {found}, is newer than {newest}; upgrade Feedline")
    if found not in range(1, newest + 1) or document.pop("sha256", None) != _digest(
        found, document
    ):
        raise ValueError("it is damaged: its version or checksum is wrong")
    return found, document


def _digest(version: int, content: Mapping[str, Any]) -> str:
    covered = content if version == 1 else [version, content]  # version 1 covers only the content
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def dump(graph: Graph, settings: Mapping[str, Any]) -> bytes:
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def link(value: Value) -> list[int]:
        return [numbers[value.node], value.port]

    def entry(node: Node) -> dict[str, Any]:
        origin = node.origin
        place = f" ({os.path.basename(origin.file)}, line {origin.line})" if origin.file else ""
        return {
            "op": node.op,
            "inputs": list(map(link, node.inputs)),
            "attributes": {name: _encode(node, name, x) for name, x in node.attributes.items()},
            "arguments": {name: link(value) for name, value in node.arguments.items()},
            "device": node.device,
            "name": node.name,
            "stream": node.stream,
            "preserve": node.preserve,
            "origin": origin.operator + place,
        }

    content = {
        "settings": dict(settings),
        "nodes": list(map(entry, graph.nodes)),
        "outputs": list(map(link, graph.outputs)),
        "output_devices": list(graph.output_devices),
    }
    data = seal("pipeline", VERSION, content)
    if len(data) > MAX_BYTES or len(graph.nodes) > MAX_NODES:
        raise PipelineError(f"the pipeline is past the limit of {_LIMITS}")
    return data


def parse(data: bytes, accept: Callable[[Node], Node]) -> tuple[Graph, dict[str, Any]]:
    """The graph and the settings. `accept` checks each node, and gives it its outputs."""
    if len(data) > MAX_BYTES:
        raise _refusal(f"it is past the limit of {_LIMITS}")
    try:
        version, document = unseal(data, "pipeline", VERSION)
    except ValueError as error:
        raise _refusal(str(error)) from None
    try:
        if version == 1:
            graph = _graph(document, lambda node: accept(from_version_1(node)))
            return graph, {**VERSION_1_SETTINGS, **document["settings"]}
        return _graph(document, accept), dict(document["settings"])
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise _refusal(f"it is damaged: {error!r}") from None


def _refusal(reason: str) -> PipelineError:
    return PipelineError(f"can't read the serialized pipeline: {reason}")


def _graph(document: Mapping[str, Any], accept: Callable[[Node], Node]) -> Graph:
    if len(document["nodes"]) > MAX_NODES:
        raise _refusal(f"it is past the limit of {_LIMITS}")
    nodes: list[Node] = []

    def linked(link: list[int]) -> Value:
        return nodes[link[0]].outputs[link[1]]

    for entry in document["nodes"]:
        node = Node(
            entry["op"],
            tuple(map(linked, entry["inputs"])),
            {name: _decode(value) for name, value in entry["attributes"].items()},
            {name: linked(link) for name, link in entry["arguments"].items()},
            device=entry["device"],
            origin=Origin(str(entry["origin"])),
            name=None if entry["name"] is None else str(entry["name"]),
            stream=int(entry["stream"]),
            preserve=bool(entry["preserve"]),
        )
        nodes.append(accept(node))
    outputs, devices = tuple(map(linked, document["outputs"])), tuple(document["output_devices"])
    if not outputs or len(outputs) != len(devices) or not set(devices) <= {"cpu", "gpu"}:
        raise ValueError("the outputs and their devices do not match")
    return Graph(tuple(nodes), outputs, devices)


def _encode(node: Node, name: str, value: Any) -> Any:
    if name in ("batch_sampler", "dataset"):
        raise PipelineError(node.origin.cite(f"a pipeline with a {name!r} can't be serialized"))
    if name == "source":
        problem = (
            "a pipeline whose 'source' is a Python callable or iterable can't be serialized; "
            "give the node a name and use `feed_input`"
        )
        raise PipelineError(node.origin.cite(problem))
    if name == "sampler":
        if not isinstance(value, list | tuple | range) and not hasattr(value, "__array__"):
            problem = "a pipeline whose 'sampler' is no list or array can't be serialized"
            raise PipelineError(node.origin.cite(problem))
        value = np.asarray(value)
    if callable(value):
        problem = f"a pipeline whose {name!r} is a Python callable can't be serialized"
        raise PipelineError(node.origin.cite(problem))
    if isinstance(value, tuple):
        return [_encode(node, name, item) for item in value]
    if isinstance(value, np.ndarray):
        content = value.astype(value.dtype.newbyteorder("<")).tobytes()
        dtype = DataType.of(value.dtype).name
        return {"dtype": dtype, "shape": value.shape, "bytes": base64.b64encode(content).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value.value if isinstance(value, enum.Enum) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if "float" in value:
        return float(value["float"])
    dtype = DataType[value["dtype"]].numpy
    content = base64.b64decode(value["bytes"], validate=True)
    return np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype).reshape(value["shape"])


def version_1_arguments(op: str) -> Mapping[str, Any]:
    return {**(_OF_ALL_READERS if _READERS in op else {}), **_BY_OPERATOR.get(op, {})}


def from_version_1(node: Node) -> Node:
    """The node with each of version 1's defaults that it does not give itself."""
    arguments = version_1_arguments(node.op)
    return node.changed(attributes={**arguments, **node.attributes}) if arguments else node
