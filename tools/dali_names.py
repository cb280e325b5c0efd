"""Compare the names, signatures, defaults and enumerations of the installed DALI with Feedline's.

python -m tools.dali_names

It fails on a difference that is not listed. Refused names are in `feedline._dali_alias.refused`,
and deliberate departures are here.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from feedline._dali_alias import explain_missing_names
from feedline._dali_alias.refused import Refused, reason_for
from feedline._frontend import calls, settings
from feedline._ops import schema
from feedline._ops.registry import operator_class, public_names
from tools import dali_surface
from tools.dali_surface import REQUIRED, UNKNOWN, parameters, plain

DEPARTURES = {
    "Safer defaults, which CHANGELOG.md explains": [
        "fn.*(file_filter*): defaults to None*",
        "fn.readers.webdataset(case_sensitive_extensions): defaults to None*",
    ],
    "None stands for DALI's default, which depends on the input or on other arguments": [
        "fn.*contrast(contrast_center): defaults to None*",
        "fn.erase(ax*): defaults to None*",
        "fn.nonsilent_region(reference_power): defaults to None*",
        "fn.random_bbox_crop(allow_no_crop): defaults to None*",
        "fn.to_decibels(reference): defaults to None*",
    ],
    "DALI declares one default and behaves by another, which is ours": [
        "fn.*(file_list_include_end): defaults to False*",
        "fn.noise.shot(factor): defaults to 12.0*",
        "fn.one_hot(num_classes): defaults to 'required'*",
    ],
    "A tensor of enumerations holds their numbers": [
        f"*types.*{name}_TYPE: is *" for name in ("DATA", "IMAGE", "INTERP")
    ],
    "Only an `OpSpec` has these types": [
        "*.DALIDataType.FEATURE: *",
        "*.TENSOR_LAYOUT: is missing",
    ],
    "Operators make nodes, and programs only receive them": ["*.DataNode(*"],
    "torchvision checks and adjusts a transform's arguments here": [
        "experimental.torchvision.[A-Z]*.[a-z]*_*: is missing",
        "experimental.torchvision.v2.*.[A-Z]*.[a-z]*_*: is missing",
    ],
    "`functional` is one module, as modules inside it would hide functions of the same names": [
        f"*.v2.functional.{name}: is missing"
        for name in (
            "c*crop",
            "color",
            "crop",
            "flips",
            "gaussian_blur",
            "image_metadata",
            "normalize",
            "pad",
            "resize",
            "totensor",
        )
    ],
    "They are attributes of each instance": ["*.Augmentation.*: is missing"],
    "A decorator's one parameter, and the methods and parameters that only DALI itself uses": [
        "*.PythonFunction.check_outputs: *",
        "*PythonFunction.*_wrapper*: *",
        "*.DataLoader.ensure_server_listening: *",
        "pickling.pickle_by_value(fun): *",
        "*.Augmentation.augmentation(augmentation_cls): *",
        "reducers.DaliCallbackPickler*",
    ],
}
"""Patterns of the differences that are meant, by reason."""

_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_ABSENT = object()


def dalis_names() -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "names.json")
        subprocess.run([sys.executable, "-m", dali_surface.__name__, path], check=True)
        return json.loads(path.read_text("utf-8"))


def ours(path: str, names: dict[str, dict[str, Any]]) -> Any:
    if names[path].get("module") and not reason_for(path):
        module = importlib.import_module(f"feedline.{path}".rstrip("."))
        explain_missing_names()  # as an import under DALI's name does
        return module
    parent, _, name = path.rpartition(".")
    return getattr(ours(parent, names), name)


def differences(names: dict[str, dict[str, Any]]) -> Iterator[str]:
    absent = set()
    for path, theirs in names.items():
        if path.rpartition(".")[0] in absent:
            absent.add(path)
            continue
        try:
            value = ours(path, names)
        except (ImportError, AttributeError) as error:
            absent.add(path)
            if not ("unread" in theirs and "pip install" in str(error)):  # both lack a framework
                yield f"{path}: is missing"
            continue
        if isinstance(value, Refused):
            absent.add(path)
        elif reason_for(f"feedline.{path}") and not theirs.get("module"):
            yield f"{path}: is listed as refused, but is not"
        else:
            yield from compared(path, theirs, value)


def compared(path: str, theirs: dict[str, Any], value: Any) -> Iterator[str]:
    for name, number in theirs.get("members", {}).items():
        if (member := getattr(value, name, _ABSENT)) is _ABSENT:
            yield f"{path}.{name}: is missing"
        elif not isinstance(member, Refused) and number not in (UNKNOWN, plain(member.value)):
            yield f"{path}.{name}: is {member.value}, not {number}"
    if theirs.get("value", UNKNOWN) not in (UNKNOWN, plain(value)):
        yield f"{path}: is {plain(value)!r}, not {theirs['value']!r}"
    if theirs.get("parameters"):
        if (defaults := operator_defaults(path)) is not None:
            yield from arguments_compared(path, theirs["parameters"], defaults)
        elif (own := parameters(value)) is not None:
            yield from signatures_compared(path, theirs["parameters"], own)


def operator_defaults(path: str) -> dict[str, Any] | None:
    """The arguments that a function of `fn` takes. Its signature does not tell them."""
    op = calls.OPERATORS.get(name := path.removeprefix("fn."), name)
    if name == path or op not in public_names():
        return None
    kind = operator_class(op)
    unused = (*kind.hints, *calls._COMMON_ARGUMENTS, *calls._RETIRED_ARGUMENTS)
    defaults = dict.fromkeys(unused, UNKNOWN)
    for name, each in kind.schema.items():
        defaults[name] = REQUIRED if each.default is schema.REQUIRED else plain(each.default)
    defaults |= calls.OLD_DEFAULTS.get(path.removeprefix("fn."), {})
    old = {x: UNKNOWN for x, y in calls._RENAMED_ARGUMENTS.items() if y in defaults}
    return old | defaults


def arguments_compared(path: str, theirs: list[Any], own: dict[str, Any]) -> Iterator[str]:
    for name, kind, default in theirs:
        if kind == "KEYWORD_ONLY" and name not in own:
            yield f"{path}({name}): is missing"
        elif kind == "KEYWORD_ONLY" and not is_same_default(default, own[name]):
            yield f"{path}({name}): defaults to {own[name]!r}, not {default!r}"


def signatures_compared(path: str, theirs: list[Any], own: list[Any]) -> Iterator[str]:
    kinds, defaults = {kind for _, kind, _ in own}, {name: default for name, _, default in own}
    places = [name for name, kind, _ in own if kind in _BY_POSITION]
    is_pipeline = path.rpartition(".")[2] == "Pipeline"
    for place, (name, kind, default) in enumerate(theirs):
        if kind.startswith("VAR_"):
            continue
        if kind == "POSITIONAL_ONLY" and place < len(places):
            name = places[place]
        if name not in defaults:
            gathered = "VAR_POSITIONAL" if kind == "POSITIONAL_ONLY" else "VAR_KEYWORD"
            if gathered not in kinds or (is_pipeline and name not in settings.NAMES):
                yield f"{path}({name}): is missing"
        elif kind in _BY_POSITION and places[place : place + 1] != [name]:
            yield f"{path}({name}): is not in place {place}"
        elif not is_same_default(default, defaults[name]):
            yield f"{path}({name}): defaults to {defaults[name]!r}, not {default!r}"


def is_same_default(theirs: Any, own: Any) -> bool:
    """None and the empty values leave it to the function, so only a run can compare those."""
    if own == REQUIRED:
        return theirs == REQUIRED
    unset = (None, UNKNOWN, "", [], "NO_TYPE")
    return theirs in (*unset, REQUIRED, own, [own]) or own in (UNKNOWN, [theirs])


def is_meant(difference: str) -> bool:
    return any(fnmatchcase(difference, x) for patterns in DEPARTURES.values() for x in patterns)


def main() -> int:
    names = dalis_names()
    found = [each for each in differences(names) if not is_meant(each)]
    unread = [f"{x}: DALI's can't be imported here" for x, y in names.items() if "unread" in y]
    print(*unread, *found, f"{len(names)} names, {len(found)} unlisted differences", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
