"""A graph's part after reading and decoding as an ONNX model, alone or in front of the user's."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline._io.access import write_whole
from feedline._ir.errors import PipelineError, import_extra, refusal, suggest
from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import OPAQUE_TYPES
from feedline._ops.base import Effect, citing
from feedline._ops.onnx import (
    OPSET,
    TRANSLATORS,
    Call,
    Draft,
    Signature,
    Symbolic,
    Term,
    Untranslatable,
)
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import derive, import_forms, lowered, operator_class, operator_of, typed
from feedline._passes.manager import run_passes
from feedline._passes.simplifying import (
    compose_plans,
    fold_constants,
    forward_shapes,
    merge_equal_nodes,
    remove_dead_nodes,
)

_WHOLE_DECODERS = ("decoders.audio", "decoders.numpy", "decoders.video")
_INPUT_NAMES = {"decode_window": "image", "decoders.audio": "audio", "decoders.video": "video"}

MAX_BYTES = 2**31 - 1  # of a Protocol Buffers message
_STANDARD_DOMAINS = ("", "ai.onnx")
_OPTIONAL_INPUTS = 4  # the IR version from which a weight need not be listed as an input


def translate(draft: Draft, nodes: Iterable[Node], values: dict[Value, Any]) -> None:
    """Add each node's result to `values`, which begins with the model's inputs."""
    import_forms("onnx")
    for node in nodes:
        if Value(node) in values:
            continue
        with citing(node), np.errstate(all="ignore"):
            try:
                values[Value(node)] = _translated(draft, node, values)
            except Untranslatable as error:
                problem = f"can't be exported to ONNX, because {error}"
                raise PipelineError(node.origin.cite(problem)) from None


def _translated(draft: Draft, node: Node, values: dict[Value, Any]) -> Any:
    operator = operator_of(node)
    if operator.effect is Effect.RANDOM:
        raise Untranslatable("it is random; export the pipeline that is used for evaluation")
    if node.op not in TRANSLATORS:
        raise Untranslatable("it has no translation")
    inputs = [values[value] for value in node.inputs]
    arguments = {name: values[value] for name, value in node.arguments.items()}
    for name, batch in arguments.items():
        if operator.takes_frames and batch.layout.startswith("F"):
            raise Untranslatable(f"{name!r} has a value for each frame")
    kind = node.types[0]
    result = TRANSLATORS[node.op](Call(draft, operator, inputs, arguments))
    if kind.shape.rank is None and not isinstance(result, Symbolic):
        raise Untranslatable("the rank of its result is not known before the data is")
    if not isinstance(result, Term | np.ndarray):
        return result
    if kind.layout is not None:
        return Symbolic(result, kind.shape, kind.layout)
    return Symbolic(
        result, kind.shape, inputs[0].layout if inputs[0].rank == len(kind.shape) else ""
    )


class Exported(NamedTuple):
    graph: Graph
    """Primitives, on nodes of the kind `parameter` that have the names of the model's inputs."""
    positions: list[int]
    """Which of the pipeline's outputs it has."""


def exported_part(graph: Graph) -> Exported:
    positions = _kept_outputs(graph)
    graph = Graph.of(graph.outputs[position] for position in positions)
    graph = _pruned(graph.rewrite(_on_declared_sources))
    graph = graph.rewrite(lambda node: None if _is_boundary(node) else lowered(node))
    graph = _pruned(merge_equal_nodes(graph))
    passes = [forward_shapes, fold_constants, merge_equal_nodes, remove_dead_nodes, compose_plans]
    return Exported(_pruned(run_passes(_on_parameters(graph), passes)), positions)


def _pruned(graph: Graph) -> Graph:
    return Graph.of(graph.outputs)


def _is_reader(node: Node) -> bool:
    return node.op.startswith("readers.") or issubclass(operator_class(node.op), Reader)


def _is_source(node: Node) -> bool:
    return node.op == "external_source" or _is_reader(node)


def _is_boundary(node: Node) -> bool:
    return _is_source(node) or node.op in (*_WHOLE_DECODERS, "decode_window")


def _kept_outputs(graph: Graph) -> list[int]:
    """All but labels and the like, which nobody has when a model is served."""
    served: set[Node] = set()
    read: set[Node] = set()
    for node in graph.nodes:
        makers = {value.node for value in node.operands}
        if node.op.startswith(("external_source", "decoders.", "peek_")) or makers & served:
            served.add(node)
        if _is_reader(node) or makers & read:
            read.add(node)

    def is_left_out(value: Value) -> bool:
        if _is_reader(value.node) or (value.node.op == "decoders.audio" and value.port):
            return True
        return bool(served) and value.node in read - served

    kept = [number for number, value in enumerate(graph.outputs) if not is_left_out(value)]
    if not kept:
        problem = "there is nothing to export, as every output comes straight from a reader"
        raise PipelineError(graph.outputs[0].node.origin.cite(problem))
    return kept


def _on_declared_sources(node: Node) -> Iterable[Value]:
    """A model's input brings no labels of its own, so a layout that is not declared is none."""
    if not _is_boundary(node):
        return typed(node).outputs
    return node.changed(types=tuple(replace(x, layout=x.layout or "") for x in node.types)).outputs


def _on_parameters(graph: Graph) -> Graph:
    needed = set(graph.outputs)
    inputs: list[Any] = []
    for node in reversed(graph.nodes):
        used = [value for value in node.outputs if value in needed]
        if _is_boundary(node):
            inputs += reversed(used)
        elif used and node.op != "image_header":
            needed.update(node.operands)
    inputs.reverse()
    # Names that the user gave to a source itself are handed out first, and so never change.
    names: dict[Value, str] = {}
    for value in sorted(inputs, key=lambda each: not _has_own_name(each.node)):
        wanted = name = _name_of(value)
        for number in range(1, len(names) + 1):
            name = f"{wanted}_{number}" if name in names.values() else name
        names[value] = name
    moves: dict[Value, Value] = {}
    for position, value in enumerate(inputs):
        node = value.node
        _require_known(value)
        fields = {"types": (value.type,), "origin": node.origin, "name": names[value]}
        moves[value] = Value(Node("parameter", (), {"position": position}, **fields))  # type: ignore[arg-type]
        if node.op == "decode_window":  # what peeks at the file's header gets the input's shape
            moves[node.inputs[1]] = derive(node, "whole", moves[value], device="cpu")
    graph = _pruned(graph.substitute(moves))
    for node in (each for each in graph.nodes if each.op == "image_header"):
        problem = "can't be exported to ONNX, unless a decoder makes an input of the same image"
        raise PipelineError(node.origin.cite(problem))
    return graph


def _has_own_name(node: Node) -> bool:
    return _is_source(node) and not (node.name or "__").startswith("__")


def _name_of(value: Value) -> str:
    node, source = value.node, value
    while not _is_source(source.node) and source.node.inputs:
        source = source.node.inputs[0]
    if not _has_own_name(source.node):
        name = _INPUT_NAMES.get(node.op, "input")
    elif source.port or (source.node.op == "external_source" and len(source.node.types) > 1):
        name = f"{source.node.name}_{source.port}"
    else:
        name = str(source.node.name)
    return f"{name}_rate" if node.op == "decoders.audio" and value.port else name


def _require_known(value: Value) -> None:
    if value.type.dtype is None or value.type.shape.rank is None:
        remedy = "give it a 'dtype', and a 'layout' or 'ndim'"
        if value.node.op != "external_source":
            remedy = "put an `external_source` that declares them in its place"
        problem = f"an input of an ONNX model needs a known element type and rank; {remedy}"
        raise PipelineError(value.node.origin.cite(problem))


def export_onnx(
    graph: Graph,
    path: str | os.PathLike[str],
    model: Any,
    model_inputs: str | Sequence[str | None] | None,
) -> None:
    try:
        if model is None and model_inputs is not None:
            raise ValueError("'model_inputs' needs a 'model'")
        if model is None:
            result = _preprocessing(graph, OPSET, set())
        else:
            theirs = loaded(model)
            ours = _preprocessing(graph, opset_of(theirs), names_in(theirs))
            targets = [model_inputs] if isinstance(model_inputs, str) else model_inputs
            result = joined(ours, theirs, targets)
    except PipelineError:
        raise
    except ValueError as error:
        raise refusal("export_onnx", error) from None
    write_whole(path, result.SerializeToString())


def _preprocessing(graph: Graph, opset: int, reserved: set[str]) -> Any:
    part, positions = exported_part(graph)
    for kind in (each for node in part.nodes for each in node.types):
        if kind.dtype and kind.dtype in OPAQUE_TYPES:
            raise ValueError(f"the model can't hold a value of the type {kind.dtype.name}")
    inputs = [node for node in part.nodes if node.op == "parameter"]
    reserved = reserved | {str(node.name) for node in inputs}
    prefix = unused("feedline", {name.partition("/")[0] for name in reserved})
    draft, values = Draft(opset, f"{prefix}/"), {}
    for node in sorted(inputs, key=lambda each: each.attributes["position"]):
        kind, name = node.types[0], str(node.name)
        term = draft.input(name, _signature(name, Value(node)))
        values[Value(node)] = Symbolic(term, kind.shape, kind.layout or "")
    if not inputs and all(node.op == "constant" for node in part.nodes):
        raise ValueError("the outputs depend on no source, so the model would have no input")
    translate(draft, part.nodes, values)
    outputs = {}
    for position, value in zip(positions, part.outputs, strict=True):
        name, batch = unused(f"output_{position}", reserved), values[value]
        term = batch.values
        term = term if isinstance(term, Term) else draft.spread(term, batch.extents)
        outputs[name] = term, _signature(name, value)
    return draft.model(outputs)


def _signature(name: str, value: Value) -> Signature:
    kind = value.type
    assert kind.dtype
    labels = kind.layout if kind.layout and len(set(kind.layout)) == len(kind.layout) else None
    extents = [
        extent.get_length() if extent.is_static else f"{name}_{labels[axis] if labels else axis}"
        for axis, extent in enumerate(kind.shape)
    ]
    return kind.dtype.numpy, ["batch", *extents]


def loaded(model: Any) -> Any:
    """A private copy of the user's model, with all its weights, at an opset that we can write."""
    onnx = import_extra("onnx", "onnx")
    if isinstance(model, onnx.ModelProto):
        shown, folder, copy = "'model'", None, onnx.ModelProto()
        copy.CopyFrom(model)
    elif isinstance(model, str | os.PathLike):
        shown, folder = repr(os.fspath(model)), os.path.dirname(model)
        copy = None
    else:
        raise ValueError(f"'model' must be a path or a ModelProto, not a {type(model).__name__}")
    damaged = import_extra("google.protobuf.message", "onnx").DecodeError
    try:
        if copy is None:
            copy = onnx.load_model(os.fspath(model), "protobuf", load_external_data=False)
        _load_weights(onnx, copy, folder, shown)
        onnx.checker.check_model(copy)
    except (damaged, onnx.checker.ValidationError) as error:
        raise ValueError(f"{shown} is not a valid ONNX model: {error}") from None
    if copy.ir_version < _OPTIONAL_INPUTS:
        _replace(copy.graph.input, _free_inputs(copy))
        copy.ir_version = _OPTIONAL_INPUTS
    if opset_of(copy) >= OPSET:
        return copy
    try:
        return onnx.version_converter.convert_version(copy, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        problem = f"{shown} has opset {opset_of(copy)}, and can't be raised to {OPSET}: {error}"
        raise ValueError(problem) from None


def _load_weights(onnx: Any, model: Any, folder: str | None, shown: str) -> None:
    helper = onnx.external_data_helper
    outside = [
        x for g in _graphs(model.graph) for x in g.initializer if helper.uses_external_data(x)
    ]
    if sum(helper.ExternalDataInfo(each).length or 0 for each in outside) > MAX_BYTES:
        raise ValueError(f"{shown} has more than the 2 GiB of weights that one ONNX file can hold")
    if folder is not None:
        helper.load_external_data_for_model(model, folder)
    elif outside:
        raise ValueError("'model' keeps weights in other files, so give its path")


def opset_of(model: Any) -> int:
    return next((x.version for x in model.opset_import if x.domain in _STANDARD_DOMAINS), OPSET)


def names_in(model: Any) -> set[str]:
    names: set[str] = set()
    for graph in _graphs(model.graph):
        names.update(each.name for each in _named_parts(graph))
        names.update(name for node in graph.node for name in (node.name, *node.output))
    return names


def joined(ours: Any, theirs: Any, targets: Sequence[str | None] | None) -> Any:
    """Feed our outputs to their inputs. What is left over on either side stays as it is."""
    onnx = import_extra("onnx", "onnx")
    graph, links = theirs.graph, _links(ours, theirs, targets)
    for output, target in links:
        _check_fit(onnx, output, target)
    _adopt_batch_size(ours, [target for _, target in links])
    given, fed = {x.name for x, _ in links}, {x.name for _, x in links}
    spare_outputs = [each for each in ours.graph.output if each.name not in given]
    spare_inputs = [each for each in graph.input if each.name not in fed]
    public = {each.name for each in (*spare_inputs, *graph.output)}
    used = names_in(theirs) | names_in(ours)
    for name in sorted({x.name for x in ours.graph.input} & names_in(theirs)):
        if name in public:
            problem = f"both the pipeline and the model use the name {name!r}"
            raise ValueError(f"{problem}; give the pipeline's source another 'name'")
        _rename(graph, name, unused(f"model/{name}", used))
    bridges = [onnx.helper.make_node("Identity", [x.name], [y.name]) for x, y in links]
    _replace(graph.node, [*ours.graph.node, *bridges, *graph.node])
    _replace(graph.input, [*ours.graph.input, *spare_inputs])
    graph.output.extend(spare_outputs)
    graph.initializer.extend(ours.graph.initializer)
    if not any(each.domain in _STANDARD_DOMAINS for each in theirs.opset_import):
        theirs.opset_import.extend(ours.opset_import)
    theirs.ir_version = max(theirs.ir_version, ours.ir_version)
    return theirs


def unused(name: str, used: set[str]) -> str:
    while name in used:
        name += "_"
    return name


def _links(ours: Any, theirs: Any, targets: Sequence[str | None] | None) -> list[tuple[Any, Any]]:
    outputs, inputs = ours.graph.output, {each.name: each for each in _free_inputs(theirs)}
    if not inputs:
        raise ValueError("the model has no input to feed")
    if targets is None:
        return list(zip(outputs, inputs.values(), strict=False))
    if len(targets) != len(outputs):
        raise ValueError(f"'model_inputs' has {len(targets)} names for {len(outputs)} outputs")
    named = [name for name in targets if name is not None]
    for name in named:
        if name not in inputs:
            problem = f"the model has no input {name!r}; its inputs are {list(inputs)}."
            raise ValueError(problem + suggest(str(name), inputs))
        if named.count(name) > 1:
            raise ValueError(f"'model_inputs' has {name!r} twice")
    return [(x, inputs[name]) for x, name in zip(outputs, targets, strict=True) if name is not None]


def _check_fit(onnx: Any, output: Any, target: Any) -> None:
    def shown(kind: Any) -> str:
        extents = [str(x.dim_value) if x.dim_value > 0 else "?" for x in kind.shape.dim]
        element = onnx.TensorProto.DataType.Name(kind.elem_type)
        return f"{element}[{','.join(extents) if kind.HasField('shape') else '...'}]"

    made, wanted = output.type.tensor_type, target.type.tensor_type
    fits = made.elem_type == wanted.elem_type
    if wanted.HasField("shape"):
        fits &= len(made.shape.dim) == len(wanted.shape.dim) and all(
            min(x.dim_value, y.dim_value) <= 0 or x.dim_value == y.dim_value
            for x, y in zip(made.shape.dim, wanted.shape.dim, strict=True)
        )
    if not fits:
        raise ValueError(
            f"the pipeline's {output.name} is {shown(made)}, with the batch first, "
            f"but the model's input {target.name!r} is {shown(wanted)}"
        )


def _adopt_batch_size(ours: Any, targets: Sequence[Any]) -> None:
    """A model that takes one size of batch makes the whole take only that."""
    sizes = [x.dim_value for each in targets for x in each.type.tensor_type.shape.dim[:1]]
    if max(sizes, default=0) > 0:
        for each in (*ours.graph.input, *ours.graph.output):
            each.type.tensor_type.shape.dim[0].dim_value = max(sizes)


def _free_inputs(model: Any) -> list[Any]:
    weights = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in weights]


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)


def _named_parts(graph: Any) -> list[Any]:
    sparse = [each.values for each in graph.sparse_initializer]
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def _rename(outermost: Any, old: str, new: str) -> None:
    for graph in _graphs(outermost):
        for part in _named_parts(graph):
            part.name = new if part.name == old else part.name
        for names in (each for node in graph.node for each in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]


def _replace(field: Any, items: Sequence[Any]) -> None:
    del field[:]
    field.extend(items)
