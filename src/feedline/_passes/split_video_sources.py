"""Take the decoding out of video readers and inputs, so that later passes can narrow it."""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.readers.video import VideoReader
from feedline._operators.registry import operator_class
from feedline._operators.video.input import VideoInput


def split_video_sources(graph: Graph) -> Graph:
    def split(node: Node) -> Sequence[Value] | None:
        kind = operator_class(node.op)
        if not issubclass(kind, VideoReader | VideoInput):
            return None
        clip, *others = kind(node).split()
        return [Value(clip.node.changed(types=(clip.type.merge(node.types[0]),))), *others]

    return graph.rewrite(split)
