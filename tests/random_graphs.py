"""Random graphs, grown a node at a time from the operator registry and each operator's schema.

The plain interpreter judges whether a call is valid. When it refuses one, the arguments that its
message names are added, drawn again or dropped, so no operator needs a recipe of its own.
"""

import enum
import functools
import operator
import random
import re
from contextlib import closing
from typing import NamedTuple

import numpy as np
from graph_runs import REFERENCE, encode, feed, next_outputs, noise, pipeline_of
from typical_inputs import typical_inputs

from feedline import fn, types
from feedline._ir.errors import PipelineError
from feedline._ir.tensor_type import OPAQUE_TYPES
from feedline._ops.base import Effect
from feedline._ops.geometry.geometric import Geometric
from feedline._ops.geometry.resize import Resampling
from feedline._ops.geometry.sample import NormalizeArguments
from feedline._ops.registry import public_operators
from feedline._ops.schema import REQUIRED
from feedline.data_node import DataNode

BATCH_SIZE = 3
ITERATIONS = 2

_LAYOUTS = "HWC HWC HWC HWC HWC HWC CHW HW FHWC FCHW CFHW DHWC CDHW FDHWC"
_ELEMENTS = "u1 u1 u1 u1 u1 u1 u1 f4 f4 i2 u2 i4 f2 f8"
_ARITHMETIC = "add sub mul truediv floordiv mod pow and_ xor lshift lt eq"
_ENCODINGS = (
    *({"kind": "JPEG", "subsampling": each} for each in ("4:4:4", "4:2:2", "4:2:0")),
    {"kind": "JPEG", "progressive": True},
    {"kind": "PNG"},
)
_REPAIRS = 10
_MOST_PIXELS = 15_000
_LARGEST_SAMPLE = 50_000
_FILTER_GAIN = 4  # the most that a filter's negative lobes amplify a difference, over three axes


class Known(NamedTuple):
    """A value of the graph, with what the plain interpreter makes of it."""

    node: DataNode
    iterations: list
    slack: float = 0.0
    """How far the rounding of earlier operators may have moved it."""
    may_round: bool = False
    text: str = ""

    @property
    def sample(self):
        return self.iterations[0].samples[0]

    @property
    def level(self):
        """One step of rounding."""
        if self.sample.dtype.kind != "f":
            return 1
        values = np.concatenate([x.ravel() for each in self.iterations for x in each.samples])
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=1))
        return largest * (2e-3 if values.dtype == np.float16 else 1e-4)


def evaluate(nodes, **settings):
    """The inferred type of each node, and its output in each iteration."""
    settings |= {"batch_size": BATCH_SIZE, "max_image_pixels": _MOST_PIXELS}
    with closing(pipeline_of(*nodes, **settings)) as pipeline:
        iterations = [next_outputs(pipeline) for _ in range(ITERATIONS)]
        return pipeline.output_types(), list(zip(*iterations, strict=True))


def operators_to_try():
    """All but those that need files of a format of their own. They have their own tests."""
    own_files = (
        "readers.",
        "io.",
        "decoders.audio",
        "decoders.video",
        "experimental.inputs.",
        "experimental.readers.",
    )
    return sorted(
        name
        for name in public_operators()
        if name == "readers.file" or not name.startswith(own_files)
    )


def write_dataset(root):
    """Write files for readers. Returns strings worth trying, by the argument's name."""
    chance, names = random.Random(0), [f"{n % 2}/{n}.jpg" for n in range(7)]
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(_image_file(chance).tobytes())
    (root / "list.txt").write_text("".join(f"{name} {n}\n" for n, name in enumerate(names)))
    return {
        "file_root": [str(root)],
        "file_list": [str(root / "list.txt")],
        "files": [str(root / name) for name in names],
        "file_filters": ["*.JPG", "[0-4]*"],
        "dir_filters": ["*", "1"],
    }


def _image_file(chance):
    shape = [chance.randint(1 if chance.random() < 0.1 else 20, 70) for _ in "HW"]
    pixels = noise(*shape, *chance.choice([[3], [3], [3], []]), seed=chance.getrandbits(32))
    return encode(pixels, **chance.choice(_ENCODINGS))


class RandomGraph:
    def __init__(self, seed, strings):
        self._chance, self._strings = random.Random(seed), strings
        self._fed = []
        self.values = []
        self.calls = []
        """Each accepted operator's name, with its arguments."""
        self._add_source([_image_file(self._chance) for _ in range(BATCH_SIZE)])
        self._add_images()
        if self._chance.random() < 0.25:
            self._add_pixel_value()

    def grow(self, name=None):
        """Try to add a call of this operator, or of any. Returns the new values."""
        chance, count = self._chance, len(self.values)
        if name is None and chance.random() < 0.15:
            self._add_arithmetic()
        else:
            names = operators_to_try()
            weights = [15 if issubclass(public_operators()[x], Geometric) else 1 for x in names]
            self._add_call(name or chance.choices(names, weights)[0])
        return self.values[count:]

    def some_values(self):
        return self._chance.choices(self.values, k=self._chance.choice([0, 0, 1, 2]))

    def __str__(self):
        return "\n".join(f"v{n} = {value.text}" for n, value in enumerate(self.values))

    def _add_source(self, samples, layout=None):
        node = feed(samples, layout, typed=self._chance.random() < 0.5)
        self._accept([node], f"{samples[0].dtype} {[each.shape for each in samples]} {layout}")

    def _add_images(self):
        chance = self._chance
        layout, element = chance.choice(_LAYOUTS.split()), chance.choice(_ELEMENTS.split())
        fixed = {"C": chance.choice([1, 2, 3, 3, 3, 4, 5]), "F": 2, "D": chance.randint(2, 9)}
        shapes = [[fixed.get(x) or chance.randint(12, 40) for x in layout] for _ in range(3)]
        shapes = shapes if chance.random() < 0.7 else shapes[:1] * BATCH_SIZE
        samples = [noise(*shape, dtype=element, seed=chance.getrandbits(32)) for shape in shapes]
        labels = layout if chance.random() < 0.85 else None
        if chance.random() < 0.1:
            constant = types.Constant(samples[0], layout=labels)
            self._accept([constant], f"Constant {element} {shapes[0]} {labels}")
        else:
            self._add_source(samples, labels)

    def _add_pixel_value(self):
        """One number from an image's pixels, so that later arguments can depend on them."""
        files = self.values[0].node
        grey = fn.decoders.image(files, output_type=types.GRAY)
        if self._accept([grey], "decoders.image(v0, output_type=GRAY)"):
            text = f"crop({self._name(grey)}, crop=[1, 1]) / 255"
            self._accept([fn.crop(grey, crop=[1, 1]) / 255], text)

    def _add_arithmetic(self):
        exact = [value for value in self.values if not (value.slack or value.may_round)]
        left, right = self._pick(exact), self._pick(exact)
        function = self._chance.choice(_ARITHMETIC.split())
        other = self._chance.choice([right.node, right.node, 3, 0.5])
        text = f"{function}({self._name(left.node)}, {self._name(other)})"
        try:
            self._accept([getattr(operator, function)(left.node, other)], text)
        except PipelineError as error:
            _require_plain_refusal(error, text)

    def _add_call(self, name):
        chance, kind = self._chance, public_operators()[name]
        function = functools.reduce(getattr, name.split("."), fn)
        share = chance.choice([0.1, 0.25, 0.5])
        arguments = {
            key: self._argument(declared)
            for key, declared in kind.schema.items()
            if declared.default is REQUIRED or chance.random() < share
        }
        inputs = self._inputs(kind)
        for _ in range(_REPAIRS):
            # Unseeded draws follow the operator's place in the graph, which changes as it grows.
            seed = {"seed": chance.getrandbits(20)} if "seed" in kind.schema else {}
            given = {**arguments, **seed}
            words = [self._name(each.node) for each in inputs]
            words += [f"{key}={self._name(value)}" for key, value in given.items()]
            text = f"{name}({', '.join(words)})"
            try:
                nodes = function(*(each.node for each in inputs), **given)
                may_round = issubclass(kind, Resampling | NormalizeArguments)
                nodes = nodes if isinstance(nodes, list) else [nodes]
                if self._accept(nodes, text, _slack(kind, inputs, given), may_round):
                    self.calls.append((name, given))
                return
            except PipelineError as error:
                _require_plain_refusal(error, text)
                if not self._repair(kind, arguments, str(error).splitlines()[0]):
                    inputs = self._inputs(kind)
                elif chance.random() < 0.2:
                    inputs = self._typical_inputs(kind)

    def _repair(self, kind, arguments, message):
        """Change one argument that the message names. Returns whether it named any."""
        named = [word for word in re.findall(r"'(\w+)'", message) if word in kind.schema]
        missing = [key for key in named if key not in arguments]
        if not (named or arguments):
            return False
        key = self._chance.choice(missing or named or sorted(arguments))
        if key in arguments and self._chance.random() < 0.4:
            del arguments[key]
        else:
            arguments[key] = self._argument(kind.schema[key])
        return bool(named)

    def _typical_inputs(self, kind):
        random = np.random.default_rng(self._chance.getrandbits(32))
        sets = zip(*(typical_inputs(random) for _ in range(BATCH_SIZE)), strict=True)
        least, most = kind.arity
        fitting = [samples for samples in sets if len(samples[0]) >= least]
        columns = list(zip(*self._chance.choice(fitting), strict=True))
        columns = columns[: most if self._chance.random() < 0.7 else least]
        typed = self._chance.random() < 0.5
        nodes = [feed([array for array, _ in each], each[0][1], typed) for each in columns]
        for node, each in zip(nodes, columns, strict=True):
            self._fed.append((node, f"typical({each[0][0].dtype}{list(each[0][0].shape)})"))
        return [Known(node, []) for node in nodes]

    def _inputs(self, kind):
        if self._chance.random() < (0.1 if issubclass(kind, Geometric) else 0.5):
            return self._typical_inputs(kind)
        # Only geometric operators pass a difference on in proportion; `<` could make it any size.
        exact = [value for value in self.values if not (value.slack or value.may_round)]
        least, most = kind.arity
        count = least if self._chance.random() < 0.7 else self._chance.randint(least, min(most, 4))
        first = self._pick(self.values if issubclass(kind, Geometric) else exact)
        return [first, *(self._extra_input(exact) for _ in range(count - 1))][:count]

    def _extra_input(self, exact):
        if self._chance.random() < 0.3:
            return self._pick(exact)
        pairs = [np.float32([self._chance.random() / 2 for _ in "WH"]) for _ in range(BATCH_SIZE)]
        return Known(feed(pairs), [])

    def _pick(self, values):
        """The latest value, for long chains, or any, for values with several readers."""
        return values[-1] if self._chance.random() < 0.5 else self._chance.choice(values)

    def _argument(self, declared):
        chance = self._chance
        length = chance.choice([1, 2, 2, 2, 3, 4]) if declared.is_list else None
        scale = chance.choice([1, 12, 12, 40])

        def draw():
            if length is None:
                return self._scalar(declared, scale)
            values = [self._scalar(declared, scale) for _ in range(length)]
            return sorted(values) if declared.kind is float and chance.random() < 0.7 else values

        if not declared.per_sample or chance.random() < 0.6:
            return draw()
        small = [x for x in self.values if x.sample.size <= 3 and not (x.slack or x.may_round)]
        small = [x for x in small if all(np.all(abs(y) < 99) for y in x.iterations[0].samples)]
        if small and chance.random() < 0.4:
            return chance.choice(small).node
        element = np.float32 if declared.kind is float else np.int32
        samples = [np.vectorize(_number)(draw()).astype(element) for _ in range(BATCH_SIZE)]
        node = types.Constant(samples[0]) if chance.random() < 0.2 else feed(samples)
        self._fed.append((node, f"each({[x.tolist() for x in samples]})"))
        return node

    def _scalar(self, declared, scale):
        chance, kind = self._chance, declared.kind
        if declared.choices:
            return chance.choice(declared.choices)
        if kind is bool:
            return chance.random() < 0.5
        if kind is str:
            labels = ["", "HWC", "CHW", "WHC", "FCHW", "CDHW", "HW", "WH", "C"]
            return chance.choice(self._strings.get(declared.name, labels))
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            likely = [x for x in kind if x.name in ("UINT8", "FLOAT")]
            members = [x for x in kind if x.value >= 0 and x not in OPAQUE_TYPES]
            return chance.choice(likely if likely and chance.random() < 0.7 else members)
        sign = -1 if declared.minimum is None and chance.random() < 0.1 else 1
        if kind is int:
            return sign * chance.randint(0, scale)
        return sign * chance.choice([chance.uniform(0.05, scale), chance.randint(0, 4) * scale / 4])

    def _accept(self, nodes, text, slack=0.0, may_round=False):
        _, outputs = evaluate(nodes, **REFERENCE)
        if any(x.size > _LARGEST_SAMPLE for each in outputs for x in each[0].samples):
            return False
        for node, iterations in zip(nodes, outputs, strict=True):
            self.values.append(Known(node, iterations, slack, may_round, text))
        return True

    def _name(self, value):
        named = [*self._fed, *((each.node, f"v{n}") for n, each in enumerate(self.values))]
        return next((name for node, name in named if node is value), repr(value))


def _number(value):
    return float(getattr(value, "value", value))


def _slack(kind, inputs, arguments):
    """How far the result may move because its first input was rounded."""
    if not inputs or (kind.effect is Effect.RANDOM and not kind.reads_data):
        return 0.0
    source = inputs[0]
    slack = source.slack + (source.level if source.may_round else 0)
    if slack and issubclass(kind, NormalizeArguments):
        deviation = arguments.get("std", 1)
        least = 0.01 if isinstance(deviation, DataNode) else np.abs(deviation).min()
        slack *= abs(arguments.get("scale", 1)) / least
    slack *= _FILTER_GAIN if issubclass(kind, Resampling) else 1
    return slack


def _require_plain_refusal(error, text):
    """A refusal is worded for the user. One with a cause is a crash inside the operator."""
    assert error.__cause__ is None, f"{text}: {error}"
