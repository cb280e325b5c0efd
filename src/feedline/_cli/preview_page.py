"""A capture as one HTML page that needs nothing else."""

import linecache
import os
from collections import Counter
from collections.abc import Callable, Sequence

from feedline._cli.preview_capture import Capture, Seen
from feedline._cli.preview_meanings import Meanings
from feedline._cli.preview_scenes import output_figure, step_figure
from feedline._display import figures
from feedline._display.figures import escaped
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import TensorType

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


def page_of(capture: Capture, title: str, count: int, box_form: str | None) -> str:
    steps = written_steps(capture)
    branches = [branch for node in steps if (branch := capture.branches.get(node))]
    slots = capture.chosen_slots(count, branches)
    meanings = {slot: Meanings(capture, slot, box_form) for slot in slots}

    def values(labelled: Sequence[tuple[str, Value]], draw: _Draw) -> str:
        parts = []
        for label, value in labelled:
            samples = capture.samples.get(value, {})
            parts.append(f"<p>{label}{escaped(_type_of(value, samples))}</p>")
            if samples:
                absent = figures.figure("", "took another branch")
                shown = (
                    draw(meanings[x], value, samples[x]) if x in samples else absent for x in slots
                )
                parts.append(figures.row(shown))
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
        outputs = [(f"output {number}: ", value) for number, value in enumerate(capture.outputs)]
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
        return figures.figure(f"Sample {slot}", *list(dict.fromkeys(filter(None, sources)))[:2])

    return figures.row(map(name, slots))


def _type_of(value: Value, samples: dict[int, Seen]) -> str:
    """As inferred, with what only the data could tell."""
    known = value.type
    for seen in list(samples.values())[:1]:
        actual = TensorType.of(seen.array, seen.layout)
        shape = known.shape.dynamic(seen.array.ndim) if known.shape.rank is None else known.shape
        known = TensorType(actual.dtype, shape, actual.layout)
    return str(known)
