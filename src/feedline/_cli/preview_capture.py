"""Runs one batch with every value kept, and works out what each value means."""

import enum
import functools
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from feedline import Pipeline, PipelineError, _display
from feedline._cli.console import watched
from feedline._io import access
from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import ENCODED_TYPES, DataType
from feedline._ops.registry import operator_of, typed
from feedline._passes.analysis import assign_seeds
from feedline._storage.tensors import TensorList, for_users

_LEAST_KEPT = 12  # samples, among which one for each branch is sought

SCALE = "scale"

_CROPS = (
    *("decoders.image_crop", "decoders.image_random_crop", "decoders.image_slice"),
    *("random_bbox_crop", "random_resized_crop", "resize_crop_mirror", "slice"),
)
_MOVES = {
    **dict.fromkeys(_CROPS, "crop"),
    **dict.fromkeys(("paste", "bbox_paste"), "paste"),
    **dict.fromkeys(("rotate", "bbox_rotate"), "rotate"),
    **dict.fromkeys(("warp_affine", "experimental.warp_perspective", "remap"), "warp"),
    **{op: op for op in ("multi_paste", "permute_batch", "sphere", "water")},
}
_FLIPS = {
    **dict.fromkeys(("flip", "bb_flip"), ("horizontal", "vertical")),
    **dict.fromkeys(("crop_mirror_normalize", "resize_crop_mirror"), ("mirror",)),
    "coord_flip": ("flip_x", "flip_y"),
}
_RESIZES = ("resize", "tensor_resize")
_KEEP_COORDINATES = ("cast", "copy", "pad", "reshape", "segmentation.select_masks", "box_encoder")
_NO_COORDINATES = ("constant", "random.", "transforms.")
_MOST_MASK_LABELS = 32
_LEAST_WAVEFORM, _MOST_AUDIO_CHANNELS = 64, 16


class Seen(NamedTuple):
    array: np.ndarray
    layout: str
    source: str


@dataclass
class Capture:
    nodes: list[Node]
    """In the order of the user's lines, as far as each can follow its operands."""
    outputs: Sequence[Value]
    samples: dict[Value, dict[int, Seen]] = field(default_factory=dict)
    """By their slot in the batch. A value in a branch has only those that took it."""
    branches: dict[Node, Value | None] = field(default_factory=dict)
    """The output of a partition that each node runs under."""
    slots: dict[Value, list[int]] = field(default_factory=dict)
    """All that took each branch."""
    errors: dict[Node | None, str] = field(default_factory=dict)
    output_names: Sequence[str] | None = None

    def at(self, value: Value, slot: int) -> Seen | None:
        return self.samples.get(value, {}).get(slot)

    def chosen_slots(self, count: int, branches: Sequence[Value]) -> list[int]:
        """The first ones, but with a sample from each of these branches where there is room."""
        kept = sorted({slot for samples in self.samples.values() for slot in samples})
        chosen: list[int] = []
        for slots in (self.slots.get(branch, []) for branch in branches):
            if set(slots).isdisjoint(chosen):
                chosen += [slot for slot in slots if slot in kept][:1]
        return sorted(list(dict.fromkeys(chosen + kept))[:count])


def capture_first_batch(pipeline: Pipeline, count: int) -> Capture:
    graph, errors = _typed_as_far_as_possible(pipeline)
    capture = Capture(_in_written_order(graph), graph.outputs, errors=errors)
    batches: dict[Value, list[Seen]] = {}
    kept = max(count, _LEAST_KEPT)

    def keep(value: Value, batch: TensorList) -> None:
        size = len(batch) if value.node.op == "partition" else min(len(batch), kept)
        batches[value] = [
            Seen(each._stored().copy(), each.layout(), access.shown(each.source_info()))
            for each in (for_users(batch)._tensor(index).as_cpu() for index in range(size))
        ]

    # A reader inside a blend has no batch of its own.
    blended = {x.node for node in graph.nodes if node.op == "readers.blend" for x in node.inputs}
    internals = pipeline._internals
    # The graphs that run here have other outputs.
    capture.output_names, internals.output_names = internals.output_names, None
    internals.change(internals.graph, replace(internals.settings, optimize=False, exec_async=False))
    while nodes := _unharmed(capture):
        values = [value for node in nodes if node not in blended for value in node.outputs]
        watchers = {value: functools.partial(keep, value) for value in values}
        runnable = Graph(tuple(nodes), (values[-1],), ("cpu",)) if values else graph
        is_built = False
        try:
            internals.rebuild(watched(runnable, watchers))
            is_built = True
            Pipeline.run(pipeline)
        except StopIteration:
            errors[None] = "An external source ended before the first batch."
        except Exception as error:
            text = str(error) if isinstance(error, PipelineError) else repr(error)
            culprit = _cited([node for node in nodes if Value(node) not in batches], text)
            errors[culprit] = text
            if culprit and not is_built:  # no source has moved on, so the rest can still run
                continue
        break
    _place_in_slots(capture, batches, kept)
    capture.nodes = [node for node in capture.nodes if node not in blended or node in errors]
    return capture


def _typed_as_far_as_possible(pipeline: Pipeline) -> tuple[Graph, dict[Node | None, str]]:
    try:
        return Pipeline._analysed(pipeline), {}
    except PipelineError as error:
        whole: dict[Node | None, str] = {None: str(error)}
    errors: dict[Node | None, str] = {}
    untyped: set[Node] = set()

    def rule(node: Node) -> Sequence[Value]:
        if untyped.isdisjoint(value.node for value in node.operands):
            try:
                return typed(node).outputs
            except PipelineError as error:
                errors[node] = str(error)
        untyped.add(node)
        return node.outputs

    graph = assign_seeds(Pipeline._defined(pipeline), pipeline.seed or 0).rewrite(rule)
    return graph, errors or whole


def _in_written_order(graph: Graph) -> list[Node]:
    users, ordered = graph.users(), []
    ranks = {node: (float(node.origin.line), number) for number, node in enumerate(graph.nodes)}
    merges = [node for node in graph.nodes if node.op == "merge"]
    ends: dict[Node, int] = {}  # the last line in the branches of each partition
    for node in merges:
        lines = [value.node.origin.line for value in node.inputs]
        ends[node.inputs[-1].node] = max(ends.get(node.inputs[-1].node, 0), *lines)
    ranks |= {node: (ends[node.inputs[-1].node] + 0.5, ranks[node][1]) for node in merges}
    waiting = {node: len(node.operands) for node in graph.nodes}
    ready = sorted(ranks[node] for node in graph.nodes if not node.operands)
    while ready:
        ordered.append(node := graph.nodes[heapq.heappop(ready)[1]])
        for user in (user for value in node.outputs for user in users[value] if user):
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, ranks[user])
    return ordered


def _unharmed(capture: Capture) -> list[Node]:
    """The nodes that neither failed nor depend on one that did."""
    harmed = set(capture.errors)
    for node in capture.nodes:
        if any(value.node in harmed for value in node.operands):
            harmed.add(node)
    return [node for node in capture.nodes if node not in harmed]


def _cited(nodes: Sequence[Node], message: str) -> Node | None:
    """The first node that the message names by operator and line."""
    for node in nodes:
        operator, _, place = node.origin.cite("").partition("\n")
        if message.startswith(operator.rstrip()) and message.endswith(place):
            return node
    return None


def _place_in_slots(capture: Capture, batches: dict[Value, list[Seen]], kept: int) -> None:
    for node in capture.nodes:
        if node.op == "split":
            branch: Value | None = node.inputs[1]
        elif node.op == "merge":
            branch = capture.branches[node.inputs[-1].node]
        else:
            branch = next(filter(None, (capture.branches[x.node] for x in node.operands)), None)
        capture.branches[node] = branch
        slots = capture.slots.get(branch, []) if branch else None
        for value in filter(batches.__contains__, node.outputs):
            if node.op == "partition":
                rows = [int(each.array) for each in batches[value]]
                capture.slots[value] = rows if slots is None else [slots[row] for row in rows]
            else:
                pairs = zip(range(kept) if slots is None else slots, batches[value], strict=False)
                capture.samples[value] = {slot: each for slot, each in pairs if slot < kept}


class Kind(enum.Enum):
    IMAGE = enum.auto()
    MASK = enum.auto()
    BOXES = enum.auto()
    VERTICES = enum.auto()
    WAVEFORM = enum.auto()
    SPECTRUM = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True, eq=False)
class Meaning:
    kind: Kind
    array: np.ndarray
    """FHWC for an image or a mask, and frequency by time for a spectrum."""
    moves: tuple[str, ...] = ()
    form: str = ""
    """Of boxes: "ltrb", "xywh" or "cxcywh"."""
    polygons: np.ndarray | None = None
    """Of vertices: a row of the object, the first vertex and the end for each polygon."""


class Meanings(dict[Value, Meaning]):
    """Those of one slot of the batch, in the order of the steps.

    An image and its boxes or mask belong together when both have had the same kinds of move.
    """

    def __init__(self, capture: Capture, slot: int, box_form: str | None) -> None:
        self._capture, self._slot, self._box_form = capture, slot, box_form
        for node in capture.nodes:
            for value in node.outputs:
                if seen := capture.at(value, slot):
                    self[value] = self._meaning(value, seen)

    def _meaning(self, value: Value, seen: Seen) -> Meaning:
        node, array = value.node, seen.array
        inputs = [self[each] for each in node.inputs if each in self]
        if node.op in ("split", "merge") and inputs:
            taken = [each for each in inputs if each.array.size == array.size]
            return (taken or inputs)[0]
        is_no_number = array.dtype.kind == "c" or DataType.of(array.dtype) in ENCODED_TYPES
        if is_no_number or (not array.size and array.shape[1:] not in ((2,), (4,))):
            return Meaning(Kind.OTHER, array)
        # An operator with several inputs and outputs mostly gives them back in order.
        if len(inputs) == len(node.types):
            inputs.insert(0, inputs[value.port])
        return (
            self._sound(value, seen, inputs)
            or self._pixels(value, seen, inputs)
            or self._coordinates(value, array, inputs)
            or Meaning(Kind.OTHER, array)
        )

    def _sound(self, value: Value, seen: Seen, inputs: list[Meaning]) -> Meaning | None:
        array, kinds = seen.array, {each.kind for each in inputs}
        is_spectrum = sorted(seen.layout) == ["f", "t"] or Kind.SPECTRUM in kinds
        if is_spectrum and array.ndim == 2 and min(array.shape) > 1:
            return Meaning(Kind.SPECTRUM, array.T if seen.layout == "tf" else array)
        is_audio = value.node.op in ("decoders.audio", "readers.nemo_asr") or Kind.WAVEFORM in kinds
        is_long = _display.is_waveform(array, _LEAST_WAVEFORM, _MOST_AUDIO_CHANNELS)
        if is_audio and is_long and value.node.op != "power_spectrum":
            return Meaning(Kind.WAVEFORM, array)
        return None

    def _pixels(self, value: Value, seen: Seen, inputs: list[Meaning]) -> Meaning | None:
        node, layout = value.node, _display.image_layout(seen.array, seen.layout)
        if not layout:
            return None
        frames = _display.frames_of(seen.array, layout)
        parents = [each for each in inputs if each.kind in (Kind.IMAGE, Kind.MASK)]
        if not parents:
            is_mask = node.op == "readers.coco" or (_has_labels(frames) and self._has_photo())
            return Meaning(Kind.MASK if is_mask else Kind.IMAGE, frames, self._moves(node))
        parent, moves = parents[0], self._moves(node)
        if node.op in _RESIZES and operator_of(node).given("roi_start"):
            moves = ("crop",)
        elif node.op not in _MOVES and parent.array.shape[1:3] != frames.shape[1:3]:
            moves = (SCALE if node.op in _RESIZES else "crop", *moves)
        return Meaning(parent.kind, frames, parent.moves + moves)

    def _has_photo(self) -> bool:
        """Whether any value of this sample is an image that a mask could be for."""
        for value in self._capture.samples:
            frames = self._frames(value)
            is_first = all(self._frames(each) is None for each in value.node.inputs)
            if frames is not None and is_first and not _has_labels(frames):
                return True
        return False

    def _frames(self, value: Value) -> np.ndarray | None:
        seen = self._capture.at(value, self._slot)
        layout = seen and _display.image_layout(seen.array, seen.layout)
        return _display.frames_of(seen.array, layout) if seen and layout else None

    def _coordinates(
        self, value: Value, array: np.ndarray, inputs: list[Meaning]
    ) -> Meaning | None:
        node = value.node
        kind = {(4,): Kind.BOXES, (2,): Kind.VERTICES}.get(array.shape[1:])
        if kind is None or node.op.startswith(_NO_COORDINATES):
            return None
        meaning = Meaning(kind, array.astype(np.float64))
        if parent := next((each for each in inputs if each.kind is kind), None):
            meaning = replace(parent, array=meaning.array, moves=self._moves_of(node, parent))
        if kind is Kind.VERTICES:
            table = self._capture.at(Value(node, value.port - 1), self._slot)
            if table and table.array.shape[1:] == (3,) and table.array.dtype.kind == "i":
                counts_coordinates = bool(node.attributes.get("masks"))
                return replace(meaning, polygons=table.array // (1, *[1 + counts_coordinates] * 2))
            return meaning if parent else None
        if node.op == "box_encoder":
            labels = self._capture.at(Value(node, 1), self._slot)
            if labels is None or self._argument(node, "offset"):
                return Meaning(Kind.OTHER, array)
            matched = np.unique(meaning.array[labels.array > 0], axis=0)
            return replace(meaning, array=matched, form="cxcywh")
        return replace(meaning, form=_form_in(node) or meaning.form or self._guessed_form(value))

    def _moves_of(self, node: Node, parent: Meaning) -> tuple[str, ...]:
        """Coordinates that the user works out are taken to follow the latest image."""
        if node.op in _MOVES or node.op in _FLIPS:
            return parent.moves + self._moves(node)
        images = [each for each in self.values() if each.kind is Kind.IMAGE]
        return images[-1].moves if images and node.op not in _KEEP_COORDINATES else parent.moves

    def _moves(self, node: Node) -> tuple[str, ...]:
        flags = [self._argument(node, name) for name in _FLIPS.get(node.op, ())]
        flips = [f"flip {axis}" for axis, flag in enumerate(flags) if np.any(flag)]
        return (*([_MOVES[node.op]] if node.op in _MOVES else []), *flips)

    def _argument(self, node: Node, name: str) -> Any:
        if name not in node.arguments:
            return getattr(operator_of(node), name)
        seen = self._capture.at(node.arguments[name], self._slot)
        return seen and seen.array

    def _guessed_form(self, value: Value) -> str:
        """What the first operator to read these boxes takes, or else what their values allow."""
        same = {value}
        for node in self._capture.nodes:
            if node.inputs and node.inputs[0] in same:
                if form := _form_in(node):
                    return form
                same.update(node.outputs)
        if self._box_form:
            return self._box_form
        tables = [each.array for each in self._capture.samples[value].values()]
        ordered = all((x[:, 2:] >= x[:, :2]).all() for x in tables if x.shape[1:] == (4,))
        return "ltrb" if ordered else "xywh"


def _form_in(node: Node) -> str:
    """The form of the boxes that an operator reads, if it says."""
    operator = operator_of(node)
    if layout := getattr(operator, "bbox_layout", ""):
        return "xywh" if "W" in layout else "ltrb"
    if "ltrb" in operator.schema:
        return "ltrb" if vars(operator).get("ltrb", operator.schema["ltrb"].default) else "xywh"
    return "ltrb" if node.op == "box_encoder" else ""


def _has_labels(frames: np.ndarray) -> bool:
    thinned = frames[:1, ::3, ::3]
    is_grey = frames.dtype.kind in "iub" and (thinned == thinned[..., :1]).all()
    return bool(is_grey) and len(np.unique(thinned)) <= _MOST_MASK_LABELS
