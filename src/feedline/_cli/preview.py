"""`feedline preview`: a page that shows a few samples after each step."""

import enum
import linecache
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from feedline import _display
from feedline._cli.console import Arguments, Target, fail, load_pipeline, say
from feedline._cli.preview_capture import (
    SCALE,
    Capture,
    Kind,
    Meaning,
    Meanings,
    Seen,
    capture_first_batch,
)
from feedline._display import Boxes, Mark, Mask, Polygons, escaped
from feedline._io import access
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import TensorType

_ANNOTATIONS = (Kind.MASK, Kind.VERTICES, Kind.BOXES)  # in the order that they are drawn
_LARGEST_SHARE = 2  # coordinates up to here are shares of the sides, and not pixels

OPENING = '<!doctype html>\n<meta name="generator" content="feedline preview">\n'
"""How every such page begins."""

_HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
body { margin: 0; padding: 28px 32px; font: 14px/1.5 system-ui, sans-serif;
  color: #1c1f24; background: #f4f5f7 }
h1 { margin: 0; font-size: 20px; overflow-wrap: anywhere }
h2 { margin: 0; font-size: 15px }
section { margin-top: 14px; padding: 14px 18px; border: 1px solid #8883; border-radius: 8px;
  background: #fff }
small, p { color: #6b7280; font-size: 12px; font-weight: normal }
p { margin: 10px 0 6px }
code, pre { font: 12px/1.5 ui-monospace, Menlo, Consolas, monospace; white-space: pre-wrap;
  overflow-wrap: anywhere }
pre { margin: 10px 0 0; padding: 10px 12px; border-left: 3px solid #dc2626; background: #dc262614 }
@media (prefers-color-scheme: dark) {
  body { color: #e5e7eb; background: #15171b }
  section { background: #1e2127 }
  small, p { color: #9ca3af }
}
</style>
"""
_PLUMBING = ("constant", "keep", "partition", "split")
_MOST_ON_A_LINE = 8  # more come from a library, such as auto_aug, whose inner steps are left out
_MOST_ERROR_CHARACTERS = 4000

_Draw = Callable[[Meanings, Value, Seen], str]

_MOST_SAMPLES = 32


def step_figure(meanings: Meanings, value: Value, seen: Seen) -> str:
    """An image with the annotations that fit it, or an annotation on the image that it fits."""
    meaning = meanings[value]
    if meaning.kind is Kind.IMAGE:
        fitting = [
            _nearest(
                meanings, value, (x for x in _of(meanings, kind) if _fits(meanings[x], meaning))
            )
            for kind in _ANNOTATIONS
        ]
        return _figure(seen, _drawn(meaning, [meanings[x] for x in fitting if x]))
    if meaning.kind in _ANNOTATIONS:
        images = (x for x in _of(meanings, Kind.IMAGE) if _fits(meaning, meanings[x]))
        if image := _nearest(meanings, value, images):
            notes = _summary(meaning), f"on the image of line {image.node.origin.line}"
            return _display.figure(_drawn(meanings[image], [meaning]), *notes)
    return _figure(seen, _alone(meaning, seen))


def output_figure(meanings: Meanings, value: Value, seen: Seen, outputs: Sequence[Value]) -> str:
    """An image gets the annotations that are returned with it, so that a mismatch shows."""
    meaning = meanings[value]
    if meaning.kind is not Kind.IMAGE:
        return _figure(seen, _alone(meaning, seen))
    returned = [meanings[each] for each in outputs if each in meanings]
    annotations = [each for kind in _ANNOTATIONS for each in returned if each.kind is kind]
    return _figure(seen, _drawn(meaning, annotations))


def _summary(annotation: Meaning) -> str:
    if annotation.kind is not Kind.BOXES:
        return ""
    unit = "relative" if _is_relative(annotation) else "in pixels"
    return f"boxes: {len(annotation.array)}, {annotation.form}, {unit}"


def _figure(seen: Seen, look: Image.Image | str) -> str:
    return _display.figure(look, _display.measures_of(seen.array, look))


def _alone(meaning: Meaning, seen: Seen) -> Image.Image | str:
    if meaning.kind is Kind.WAVEFORM:
        return _display.waveform_picture(meaning.array)
    if meaning.kind is Kind.SPECTRUM:
        return _display.spectrum_picture(meaning.array)
    if meaning.kind is Kind.MASK:
        blank = np.broadcast_to(np.uint8(32), meaning.array.shape)
        return _display.marked(blank, [Mask(meaning.array)])
    return _display.look_of(seen.array, seen.layout)


def _of(meanings: Meanings, kind: Kind) -> list[Value]:
    return [value for value, meaning in meanings.items() if meaning.kind is kind]


def _nearest(meanings: Meanings, value: Value, others: Iterable[Value]) -> Value | None:
    """The last of the others that comes before the value, or else of the next line with one."""
    order, found = list(meanings), list(others)
    before = [each for each in found if order.index(each) < order.index(value)]
    after = [each for each in found if each.node.origin.line == found[0].node.origin.line]
    return (before or after)[-1] if found else None


def _fits(annotation: Meaning, image: Meaning) -> bool:
    if annotation.kind is not Kind.MASK and not _is_relative(annotation):
        return annotation.moves == image.moves
    ours, theirs = ([x for x in each.moves if x != SCALE] for each in (annotation, image))
    return ours == theirs


def _is_relative(annotation: Meaning) -> bool:
    return not (np.abs(annotation.array) > _LARGEST_SHARE).any()


def _drawn(image: Meaning, annotations: Sequence[Meaning]) -> Image.Image:
    return _display.marked(image.array, [_mark(each, image) for each in annotations])


def _mark(annotation: Meaning, image: Meaning) -> Mark:
    if annotation.kind is Kind.MASK:
        return Mask(annotation.array)
    sides = (1, 1) if _is_relative(annotation) else image.array.shape[2:0:-1]
    points = annotation.array.reshape(-1, 2) / sides
    if annotation.polygons is not None:
        rows = annotation.polygons.tolist()
        return Polygons([(number, points[start:end]) for number, start, end in rows])
    first, second = points[::2], points[1::2]
    if annotation.form == "cxcywh":
        first = first - second / 2
    return Boxes(np.hstack([first, second if annotation.form == "ltrb" else first + second]))


def page_of(capture: Capture, title: str, count: int, box_form: str | None) -> str:
    steps = written_steps(capture)
    branches = [branch for node in steps if (branch := capture.branches.get(node))]
    slots = capture.chosen_slots(count, branches)
    meanings = {slot: Meanings(capture, slot, box_form) for slot in slots}

    def values(labelled: Sequence[tuple[str, Value]], draw: _Draw) -> str:
        parts = []
        for label, value in labelled:
            samples = capture.samples.get(value, {})
            parts.append(f"<p>{escaped(label)}{escaped(_type_of(value, samples))}</p>")
            if samples:
                absent = _display.figure("", "took another branch")
                shown = (
                    draw(meanings[x], value, samples[x]) if x in samples else absent for x in slots
                )
                parts.append(_display.row(shown))
        return "".join(parts)

    def step(node: Node) -> str:
        if node in capture.errors:
            return _section(_heading(node), _error(capture.errors[node]))
        labels = [f"output {x.port}: " if len(node.types) > 1 else "" for x in node.outputs]
        body = values(list(zip(labels, node.outputs, strict=True)), step_figure)
        return _section(_heading(node), body + _remark(capture, node))

    def returned(own: Meanings, value: Value, seen: Seen) -> str:
        return output_figure(own, value, seen, capture.outputs)

    sections = [_section("<h2>Samples</h2>", _names(capture, slots))] if slots else []
    if None in capture.errors:
        sections.append(_section("<h2>The pipeline failed</h2>", _error(capture.errors[None])))
    sections += map(step, steps)
    if not capture.errors:
        names = capture.output_names or [f"output {x}" for x in range(len(capture.outputs))]
        outputs = [(f"{x}: ", value) for x, value in zip(names, capture.outputs, strict=True)]
        sections.append(_section("<h2>Outputs</h2>", values(outputs, returned)))
    state = "The first batch, up to an error" if capture.errors else "The first batch"
    top = f"<title>{escaped(title)}</title><h1>{escaped(title)}</h1><small>{state}</small>"
    return "\n".join([OPENING + _HEAD + top, *sections, ""])


def written_steps(capture: Capture) -> list[Node]:
    """The nodes that stand for calls of the user's, and any that failed."""
    calls = [node for node in capture.nodes if node.op not in _PLUMBING]
    crowds = Counter(node.origin[1:] for node in calls)
    leaving = {value.node for value in capture.outputs} | {
        value.node
        for node in capture.nodes
        for value in node.operands
        if value.node.origin[1:] != node.origin[1:]
    }
    kept = {x for x in calls if crowds[x.origin[1:]] <= _MOST_ON_A_LINE or x in leaving}
    return [node for node in capture.nodes if node in kept or node in capture.errors]


def _section(heading: str, body: str) -> str:
    return f"<section>{heading}{body}</section>"


def _heading(node: Node) -> str:
    operator, file, line = node.origin
    place = f"{os.path.basename(file)}:{line}" if file else ""
    code = linecache.getline(file, line).strip()
    return (
        f"<h2>{escaped(operator)} <small>{escaped(place)}</small></h2><code>{escaped(code)}</code>"
    )


def _error(message: str) -> str:
    return f"<pre>{escaped(message, _MOST_ERROR_CHARACTERS)}</pre>"


def _remark(capture: Capture, node: Node) -> str:
    branch = capture.branches[node]
    if branch and (branch in capture.slots or not capture.errors):
        return f"<p>Samples of the batch in this branch: {len(capture.slots.get(branch, []))}</p>"
    return "" if Value(node) in capture.samples else "<p>Not reached, because of the error</p>"


def _names(capture: Capture, slots: Sequence[int]) -> str:
    def name(slot: int) -> str:
        sources = (seen.source for x in capture.samples if (seen := capture.at(x, slot)))
        return _display.figure(f"Sample {slot}", *list(dict.fromkeys(filter(None, sources)))[:2])

    return _display.row(map(name, slots))


def _type_of(value: Value, samples: dict[int, Seen]) -> str:
    """As inferred, with what only the data could tell."""
    known = value.type
    for seen in list(samples.values())[:1]:
        actual = TensorType.of(seen.array, seen.layout)
        shape = known.shape.dynamic(seen.array.ndim) if known.shape.rank is None else known.shape
        known = TensorType(actual.dtype, shape, actual.layout)
    return str(known)


class BoxForm(str, enum.Enum):
    ltrb = "ltrb"
    xywh = "xywh"


def preview(
    target: Target,
    arg: Arguments = None,
    output: Annotated[str, typer.Option(help="The page to write.")] = "preview.html",
    samples: Annotated[int, typer.Option(min=1, max=_MOST_SAMPLES, help="How many to show.")] = 4,
    boxes: Annotated[
        BoxForm | None,
        typer.Option(help="The form of boxes, where no operator says.", show_default="guessed"),
    ] = None,
) -> None:
    """Write a page that shows a few samples of the first batch after each step."""
    # The user's file may change the current folder.
    path = output if access.is_remote(output) else os.path.abspath(output)
    _check_output(path)
    pipeline = load_pipeline(target, arg or [], batch_size=samples)
    try:
        capture = capture_first_batch(pipeline, samples)
    finally:
        pipeline.close()
    page = page_of(capture, target, samples, boxes.value if boxes else None)
    _check_output(path)
    try:
        access.write_whole(path, page.encode())
    except OSError as error:
        fail(f"{access.shown(output)}: {error.strerror or error}")
    say(f"Steps: {len(written_steps(capture))}. Page: {access.shown(output)}")
    if capture.errors:
        fail("\n".join(capture.errors.values()))


def _check_output(path: str) -> None:
    """A slip in the option must cost no file."""
    name = access.shown(path)
    try:
        if access.read_range(path, 0, len(OPENING)) != OPENING.encode():
            fail(f"{name} exists and is no preview; move it, or choose another --output")
    except FileNotFoundError:
        pass
    except (OSError, ImportError) as error:
        fail(f"{name}: {getattr(error, 'strerror', None) or error}")
