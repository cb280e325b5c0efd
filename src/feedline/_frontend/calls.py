"""One call of an operator as nodes. DALI's older spellings are known here and nowhere below."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from feedline._data.external import is_iterable, takes_an_argument
from feedline._frontend.constants import ScalarConstant
from feedline._frontend.definition import current, new_stream
from feedline._ir.errors import ArgumentError, Origin, refusal
from feedline._ir.graph import Node
from feedline._ir.tensor_type import DataType
from feedline._ops.registry import checked, operator_class, operator_of
from feedline._ops.schema import REQUIRED, Argument, check_hint
from feedline.data_node import DataNode, _as_node

# Old names in `fn`. The old name in `ops` is the same in CamelCase.
OPERATORS = {
    "file_reader": "readers.file",
    "caffe_reader": "readers.caffe",
    "caffe2_reader": "readers.caffe2",
    "mxnet_reader": "readers.mxnet",
    "tfrecord_reader": "readers.tfrecord",
    "coco_reader": "readers.coco",
    "numpy_reader": "readers.numpy",
    "nemo_asr_reader": "readers.nemo_asr",
    "sequence_reader": "readers.sequence",
    "audio_decoder": "decoders.audio",
    "experimental.audio_resample": "audio_resample",
    "video_reader": "readers.video",
    "video_reader_resize": "readers.video_resize",
    "experimental.decoders.video": "decoders.video",
    "image_decoder": "decoders.image",
    "image_decoder_crop": "decoders.image_crop",
    "image_decoder_slice": "decoders.image_slice",
    "image_decoder_random_crop": "decoders.image_random_crop",
    "experimental.decoders.image": "decoders.image",
    "experimental.decoders.image_crop": "decoders.image_crop",
    "experimental.decoders.image_slice": "decoders.image_slice",
    "experimental.decoders.image_random_crop": "decoders.image_random_crop",
    "experimental.peek_image_shape": "peek_image_shape",
    "experimental.inflate": "decoders.inflate",
    "experimental.remap": "remap",
    "experimental.resize": "resize",
    "experimental.tensor_resize": "tensor_resize",
    "fast_resize_crop_mirror": "resize_crop_mirror",
    "transform_translation": "transforms.translation",
    "experimental.debayer": "debayer",
    "experimental.equalize": "equalize",
    "experimental.filter": "filter",
    "coin_flip": "random.coin_flip",
    "uniform": "random.uniform",
    "normal_distribution": "random.normal",
}
# Old names that also have defaults of their own.
OLD_DEFAULTS: dict[str, dict[str, Any]] = {"fast_resize_crop_mirror": {"antialias": False}}
_RENAMED_ARGUMENTS = {
    "output_dtype": "dtype",
    "type": "dtype",
    "save_img_ids": "image_ids",
    "meta_files_path": "preprocessed_annotations",
    "dump_meta_files": "save_preprocessed_annotations",
    "dump_meta_files_path": "save_preprocessed_annotations_dir",
}
# DALI takes these on operators where they have no meaning. They are dropped there.
_RETIRED_ARGUMENTS = ("image_type", "seed")

_COMMON_ARGUMENTS = {"device": str, "name": str, "preserve": bool}

# Their `dtype` says what the bytes are. Any other makes FLOAT, and that is rounded to BFLOAT16.
_CONVERT_NOTHING = ("decoders.inflate", "external_source", "reinterpret")

_CYCLES = {None: "no", False: "no", True: "quiet"}


def modern_arguments(given: Mapping[str, Any], known: Mapping[str, object]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        if name not in known and name in _RETIRED_ARGUMENTS:
            check_hint(name, value)
            continue
        if name not in known and _RENAMED_ARGUMENTS.get(name) in known:
            if _RENAMED_ARGUMENTS[name] in given:
                raise ValueError(
                    f"{name!r} is an old name of {_RENAMED_ARGUMENTS[name]!r}; give one"
                )
            name = _RENAMED_ARGUMENTS[name]
        arguments[name] = value
    return arguments


def call(op: str, inputs: Sequence[Any], given: Mapping[str, Any]) -> Any:
    """Apply an operator. A list of nodes as an input applies it to each, with the same draws."""
    if op in OLD_DEFAULTS:
        given = OLD_DEFAULTS[op] | {x: y for x, y in given.items() if y is not None}
        op = OPERATORS[op]
    origin, kind = Origin.here(op), operator_class(op)
    if debugged := current.iteration:
        inputs = [debugged.as_batch(each, origin, is_input=True) for each in inputs]
        varying = {x: y for x, y in given.items() if x in kind.schema and kind.schema[x].per_sample}
        given = {**given, **{x: debugged.as_batch(y, origin) for x, y in varying.items()}}
    try:
        named = modern_arguments({x: y for x, y in given.items() if y is not None}, kind.schema)
        inputs, names = _flattened(inputs) if kind.takes_groups else (inputs, None)
        input_sets = _input_sets(inputs, origin)
        device, name, preserve = (_common(named, *each) for each in _COMMON_ARGUMENTS.items())
    except ValueError as error:
        raise (
            error if isinstance(error, ArgumentError) else ArgumentError(origin.cite(error))
        ) from None
    arguments = {key: value._value for key, value in named.items() if isinstance(value, DataNode)}
    attributes = {key: _plain(value) for key, value in named.items() if key not in arguments}
    narrows = attributes.get("dtype") is DataType.BFLOAT16 and op not in _CONVERT_NOTHING
    if narrows:
        attributes["dtype"] = DataType.FLOAT
    stream, results = new_stream(), []
    for number, nodes in enumerate(input_sets):
        follows_input = "gpu" in kind.devices and any(each.device == "gpu" for each in nodes)
        node = Node(
            op,
            tuple(each._value for each in nodes),
            attributes,
            arguments,
            device=device or ("gpu" if follows_input else "cpu"),
            origin=origin,
            name=None if name is None else f"{name}_{number}" if number else name,
            stream=stream,
        )
        values = list((node := checked(node)).outputs)
        if narrows:
            rounding = Node("to_bfloat16", (values[0],), device=values[0].device, origin=origin)
            values[0] = checked(rounding).outputs[0]
        results.append(list(map(DataNode, values)))
        if preserve:
            if not current.pipelines:
                raise ArgumentError(origin.cite("'preserve' needs a current pipeline"))
            current.pipelines[-1].add_sink(results[-1][0])
    outputs = [list(each) if len(each) > 1 else each[0] for each in zip(*results, strict=True)]
    if names := names or operator_of(node).output_names():
        return dict(zip(names, outputs, strict=True))
    return outputs if len(outputs) > 1 else outputs[0]


def documentation(op: str) -> str:
    if op in OLD_DEFAULTS:
        return f"`{OPERATORS[op]}` with the defaults {OLD_DEFAULTS[op]}."
    kind = operator_class(op)
    entries = [
        f"{name}: {each.expected}"
        + (", or a node" if each.per_sample else "")
        + (" (required)" if each.default is REQUIRED else f" (default {each.default})")
        + f"\n{textwrap.indent(textwrap.fill(each.doc, 90), '    ')}"
        for name, each in kind.schema.items()
    ]
    hints = textwrap.fill(f"Accepted as tuning hints: {', '.join(sorted(kind.hints))}.", 94)
    return "\n\n".join([inspect.cleandoc(kind.__doc__ or ""), "\n".join(entries), hints])


def _common(named: dict[str, Any], name: str, kind: type) -> Any:
    given = named.pop(name, None)
    return None if given is None else Argument(None, "", name=name, kind=kind).convert(given)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(x, ScalarConstant) for x in value):
        return [_plain(each) for each in value]
    return value.value if isinstance(value, ScalarConstant) else value


def _flattened(groups: Sequence[Any]) -> tuple[list[Any], Sequence[str] | None]:
    """The members of all the groups, and their keys if every group is a dict with the same."""
    dicts = [each for each in groups if isinstance(each, Mapping)]
    keys = list(dicts[0]) if dicts else []
    if other := next((list(each) for each in dicts if each.keys() != set(keys)), None):
        raise ValueError(f"the readers give {keys} and {other}; pair them by giving each as a list")
    members: list[Any] = []
    for each in groups:
        if isinstance(each, Mapping):
            each = [each[key] for key in keys]
        members += each if isinstance(each, list | tuple) else [each]
    return members, keys if len(dicts) == len(groups) else None


def _input_sets(inputs: Sequence[Any], origin: Origin) -> list[list[DataNode]]:
    columns = [
        each if isinstance(each, list) and any(isinstance(x, DataNode) for x in each) else [each]
        for each in inputs
        if each is not None
    ]
    count = max(map(len, columns), default=1)
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError("lists of inputs must be of one length")
    return [[_as_node(each[i % len(each)], origin) for each in columns] for i in range(count)]


def external_source(source: Any = None, num_outputs: int | None = None, **arguments: Any) -> Any:
    cycle = arguments.pop("cycle", None)
    cycle = _CYCLES.get(cycle, cycle)
    if problem := _problem(source, cycle, arguments.get("parallel")):
        raise refusal("external_source", problem)
    for name in ("layout", "dtype", "ndim"):
        value = arguments.get(name)
        if isinstance(value, list | tuple):
            blank = "" if name == "layout" else -1
            arguments[name] = [blank if each is None else each for each in value]
        elif value is not None and isinstance(num_outputs, int):
            arguments[name] = [value] * num_outputs
    if arguments.pop("cuda_stream", None) is not None:
        arguments["synchronizes"] = True
    arguments |= {"source": source, "num_outputs": num_outputs, "cycle": cycle}
    outputs = call("external_source", (), arguments)
    return [outputs] if num_outputs == 1 else outputs


external_source.__doc__ = documentation("external_source")


def _problem(source: Any, cycle: Any, parallel: Any) -> str | None:
    if source is None:
        return None
    if not (is_iterable(source) or callable(source)):
        return f"'source' must be callable or iterable, not {type(source).__name__}"
    if parallel and not (is_iterable(source) or takes_an_argument(source)):
        return "a 'parallel' callable must take one argument, which says what it is to return"
    if cycle != "no" and (inspect.isgenerator(source) or not is_iterable(source)):
        return "'cycle' needs a source that can start again: a collection or a generator function"
    return None
