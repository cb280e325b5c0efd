"""A compiled program as text, and as a Graphviz picture."""

from feedline._backends.program import Program
from feedline._backends.step import Step
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.structure.fused import members_of

_DEVICE_COLORS = {"cpu": "lightblue", "mixed": "khaki", "gpu": "palegreen"}


def title(node: Node) -> str:
    return "+".join(member.op for member in members_of(node))


def step_names(program: Program) -> list[str]:
    return [f"%{number} {title(step.node)}" for number, step in enumerate(program.steps)]


def explain(program: Program) -> str:
    """A line for each step: the call, its types, its device, how it runs and its memory."""
    numbers = {step.node: number for number, step in enumerate(program.steps)}

    def name(value: Value) -> str:
        return f"%{numbers[value.node]}" + (f".{value.port}" if len(value.node.types) > 1 else "")

    def line(step: Step) -> str:
        node = step.node
        operands = [*map(name, node.inputs), *(f"{x}={name(y)}" for x, y in node.arguments.items())]
        notes = [node.device, step.method]
        if any(member.displaced for member in members_of(node)):
            notes.append("no GPU kernel")
        if node.op == "fused":
            notes.append(f"fused, {step.planned_bytes} bytes planned")
        call = f"%{numbers[node]} = {title(node)}({', '.join(operands)})"
        return f"{call} -> {', '.join(map(str, node.types))}  [{', '.join(notes)}]"

    planned = max((step.planned_bytes for step in program.steps), default=0)
    outputs = ", ".join(map(name, program.graph.outputs))
    return "\n".join(
        [*map(line, program.steps), f"return {outputs}  [{planned} bytes planned a worker]"]
    )


def to_dot(graph: Graph, show_types: bool, show_ids: bool, use_colors: bool) -> str:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    lines = ["digraph pipeline {", "  node [shape=box];"]

    def add_edge(value: Value, target: str, argument: str = "") -> None:
        label = _quoted(argument, str(value.type) if show_types else "")
        lines.append(f"  n{numbers[value.node]} -> {target} [label={label}];")

    for node, number in numbers.items():
        fill = f", style=filled, fillcolor={_DEVICE_COLORS[node.device]}" if use_colors else ""
        heading = f"{number}: {title(node)}" if show_ids else title(node)
        lines.append(f"  n{number} [label={_quoted(heading, node.name or '', node.device)}{fill}];")
        for value in node.inputs:
            add_edge(value, f"n{number}")
        for argument, value in node.arguments.items():
            add_edge(value, f"n{number}", argument)
    for number, value in enumerate(graph.outputs):
        lines.append(f'  output{number} [label="output {number}", shape=oval];')
        add_edge(value, f"output{number}")
    return "\n".join([*lines, "}\n"])


def _quoted(*lines: str) -> str:
    """A DOT string that shows these lines as they are."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})
    return '"' + "\n".join(filter(None, lines)).translate(escapes) + '"'
