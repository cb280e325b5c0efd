"""Calls that DALI is likely to accept.

A schema gives the arguments, their types, and which may vary by sample or by frame. It has no
ranges and nothing about the inputs, so those come from the recipes here.
"""

import io
import itertools
import random
import re
import wave
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from nvidia.dali import backend
from PIL import Image

from tools.dali_calls.running import Call, Member, Tensors

NUMBERS = "u1 u1 f4 f4 i4 i2 i1 u2 u4 i8 u8 f8"
ALL = f"{NUMBERS} f2 ?"
PIXELS = "u1 u1 u1 f4 f4 i2 i4 u2"
IMAGES = "HWC HWC HWC FHWC DHWC CHW FCHW FDHWC CDHW HW"
FRAMES = "HWC HWC FHWC"
TENSORS = "- W HW HW HWC HWC FHWC CHW"
FILTERS = "INTERP_NN INTERP_LINEAR INTERP_CUBIC INTERP_TRIANGULAR INTERP_LANCZOS3"
_MEMBERS = {"?": "BOOL", "f4": "FLOAT"}


class Draft:
    """One call in the making. Its methods that give values return functions that draw them."""

    def __init__(self, name: str, seed: str) -> None:
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(self.random.getrandbits(32))
        self.call, self.size = Call(name, []), self.random.choice([1, 2, 2, 3])
        self.schema = SCHEMAS.get(name)
        self.labels, self.shapes = "", [()] * self.size
        self.values: dict[str, Any] = {}

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, options: str | Sequence[Any]) -> Any:
        return self.random.choice(options.split() if isinstance(options, str) else options)

    def real(self, low: float, high: float, *shape: int) -> Callable[[], Any]:
        return lambda: self.numpy.uniform(low, high, shape).astype("f4")

    def whole(self, low: int, high: int, *shape: int) -> Callable[[], Any]:
        return lambda: self.numpy.integers(low, high + 1, shape).astype("i4")

    def dtype(self, options: str) -> Member:
        code = self.pick(options)
        return Member(_MEMBERS.get(code, np.dtype(code).name.upper()))

    def axes(self, least: int = 1) -> list[int]:
        count = self.random.randint(min(least, len(self.labels)), len(self.labels))
        return self.random.sample(range(len(self.labels)), count)

    def name_axes(self, axes: list[int]) -> None:
        if self.call.inputs[0].layout and self.chance(0.4):
            self.give(axis_names="".join(self.labels[each] for each in axes))
        else:
            self.give(axes=[each - len(self.labels) * self.chance(0.2) for each in axes])

    def feed(self, draw: Callable[[], Any], layout: str = "") -> None:
        self.call.inputs.append(Tensors([np.asarray(draw()) for _ in range(self.size)], layout))

    def tensor(
        self,
        types: str = ALL,
        layouts: str = TENSORS,
        extents: tuple[int, int] = (1, 5),
        levels: tuple[float, float] = (-100, 250),
        **fixed: int,
    ) -> None:
        """Add an input, whose labels and shapes the arguments then follow."""
        self.labels = self.pick(layouts).strip("-")
        fixed = {"C": self.pick([3, 3, 1, 2, 4])} | fixed

        def extent(label: str) -> int:
            return fixed.get(label, self.random.randint(*(1, 3) if label == "F" else extents))

        self.shapes = [tuple(map(extent, self.labels)) for _ in range(self.size)]
        if self.chance(0.3):
            self.shapes = self.shapes[:1] * self.size
        free = [axis for axis, label in enumerate(self.labels) if label not in fixed]
        if free and self.chance(0.04):
            axis = self.pick(free)
            self.shapes[-1] = (*self.shapes[-1][:axis], 0, *self.shapes[-1][axis + 1 :])
        self.another(types, levels, "" if self.chance(0.15) else self.labels)

    def another(self, types: str, levels: tuple[float, float], layout: str) -> None:
        dtype, shapes = np.dtype(self.pick(types)), iter(self.shapes)
        low = max(levels[0], 0) if dtype.kind == "u" else levels[0]
        high = min(levels[1], 127) if dtype == "i1" else levels[1]
        if dtype.kind == "b":
            self.feed(lambda: self.numpy.random(next(shapes)) < 0.5, layout)
        else:
            self.feed(lambda: self.numpy.uniform(low, high, next(shapes)).astype(dtype), layout)

    def give(self, **values: Any) -> None:
        """Pass these arguments. One that is a function may be drawn for each sample or frame."""
        for name, value in values.items():
            if callable(value):
                value = self._drawn(name, value)
            self.call.arguments[name] = value

    def may(self, **values: Any) -> None:
        """Pass some of these arguments, of those that the operator has."""
        known = self.schema.GetArgumentNames()
        self.give(**{x: y for x, y in values.items() if x in known and self.chance(0.4)})

    def _drawn(self, name: str, draw: Callable[[], Any]) -> Any:
        if not self.schema.IsTensorArgument(name) or self.chance(0.6):
            return np.asarray(draw()).ravel().tolist() if np.ndim(draw()) else draw().item()
        has_frames = self.call.inputs[0].layout.startswith("F")
        if has_frames and self.schema.ArgSupportsPerFrameInput(name) and self.chance(0.6):
            frames = [np.array([draw() for _ in range(max(x[0], 1))]) for x in self.shapes]
            return Tensors(frames, "F".ljust(frames[0].ndim, "*"))
        return Tensors([np.asarray(draw()) for _ in range(self.size)])

    def flags(self, *names: str) -> None:
        self.may(**{name: self.chance(0.5) for name in names})

    @property
    def spatial(self) -> int:
        return 3 if "D" in self.labels else 2


def _function_name(schema: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", schema)
    return words.replace("__", ".").lower().replace("b_box", "bbox")


SCHEMAS = {
    _function_name(name): schema
    for name in backend.RegisteredCPUOps()
    if (schema := backend.GetSchema(name)).MaxNumInput()
    and not (schema.IsDeprecated() or schema.IsDocHidden() or schema.IsInternal())
}
Recipe = Callable[[Draft], None]
RECIPES: dict[str, Recipe] = {}


def recipe(names: str, prefix: str = "") -> Callable[[Recipe], Recipe]:
    def register(make: Recipe) -> Recipe:
        RECIPES.update({prefix + name: make for name in names.split()})
        return make

    return register


def calls(count: int, seed: int, names: Sequence[str] = ()) -> Iterator[Call]:
    """An operator's calls are the same whichever other operators are asked for."""
    # Arithmetic has many names and few arguments, so the other operators get more turns.
    names = names or [*RECIPES, *[x for x in RECIPES if x in SCHEMAS] * 2]
    turns = Counter[str]()
    for name in itertools.islice(itertools.cycle(names), count):
        turns[name] += 1
        yield generate(name, f"{seed} {name} {turns[name]}")


def generate(name: str, seed: str) -> Call:
    draft = Draft(name, seed)
    RECIPES[name](draft)
    if draft.chance(0.12) and name != "permute_batch" and "batch" not in draft.call.arguments:
        draft.call.branch = [draft.chance(0.5) for _ in range(draft.size)]
    return draft.call


@recipe("add sub mul truediv floordiv mod pow eq ne lt le gt ge and_ or_ xor", "operator.")
@recipe("min max atan2 fpow", "math.")
def _binary(d: Draft) -> None:
    name = d.call.operator.split(".")[1]
    types = "u1 i2 i4 i8 u4 ?" if name in ("and_", "or_", "xor") else f"{NUMBERS} ?"
    levels = (1, 4) if name in ("pow", "fpow") else (-9, 9)
    d.tensor(types, levels=levels)
    if name in ("floordiv", "mod"):  # DALI dies of a zero divisor
        d.call.inputs.append(d.pick([2, -3, 2.5]))
        return
    if d.chance(0.3):
        d.call.inputs.insert(d.pick([0, 1]), d.pick([2, 3, 1.5, True]))
        return
    start = d.random.randint(0, len(d.labels)) * d.chance(0.4)
    d.shapes = [tuple(1 if d.chance(0.2) else n for n in x[start:]) for x in d.shapes]
    d.another(types, levels, d.pick(["", d.labels[start:]]))


@recipe("neg pos", "operator.")
@recipe("abs fabs floor ceil sqrt rsqrt cbrt exp log log2 log10 sin cos tan", "math.")
@recipe("asin acos atan sinh cosh tanh asinh acosh atanh", "math.")
def _unary(d: Draft) -> None:
    d.tensor(NUMBERS, levels=d.pick([(-1, 1), (-9, 9)]))


@recipe("math.clamp")
def _clamp(d: Draft) -> None:
    d.tensor(NUMBERS)
    d.call.inputs += [d.pick([0, -5, 2.5]), d.pick([100, 50.5])]


@recipe("operator.getitem")
def _subscript(d: Draft) -> None:
    def index() -> Any:
        ends = [d.pick([None, None, -7, -2, -1, 0, 1, 2, 7]) for _ in range(2)]
        return d.pick([0, -1, slice(None), slice(*ends), slice(*ends, d.pick([-2, -1, 2]))])

    d.tensor(layouts=TENSORS[2:])
    indices = [index() for _ in range(d.random.randint(1, len(d.labels)))]
    if d.chance(0.3):
        indices.insert(d.random.randint(0, len(indices)), d.pick([None, ..., "newaxis", "newaxis"]))
    d.call.inputs.append(tuple(indices))


@recipe("copy ones_like zeros_like per_frame")
def _plain(d: Draft) -> None:
    d.tensor()
    d.may(dtype=d.dtype(ALL), replace=True)


@recipe("cast")
def _cast(d: Draft) -> None:
    d.tensor(levels=d.pick([(-2, 2), (-100, 250)]))
    d.give(dtype=d.dtype(ALL))


@recipe("cast_like")
def _cast_like(d: Draft) -> None:
    d.tensor()
    d.tensor()


@recipe("full_like")
def _full_like(d: Draft) -> None:
    d.tensor()
    start = d.random.randint(0, len(d.labels))
    d.shapes = [x[start:] for x in d.shapes]
    d.another(ALL, (0, 9), d.pick(["", d.labels[start:]]))


@recipe("full")
def _full(d: Draft) -> None:
    d.tensor(layouts="- C")
    d.give(shape=lambda: np.array([d.pick([0, 1, 2]), *d.shapes[0]], "i4"))
    d.may(layout="AB"[: len(d.labels) + 1])


@recipe("cat stack")
def _join(d: Draft) -> None:
    d.tensor()
    first, stacks = d.call.inputs[0], d.call.operator == "stack"
    for _ in range(d.pick([0, 1, 1, 2])):
        d.another(first.samples[0].dtype.str, (0, 99), d.pick(["", first.layout, first.layout]))
    rank = max(len(d.labels) + stacks, 1)
    d.may(axis=d.whole(-rank, rank - 1))
    if first.layout and (stacks or "axis" not in d.call.arguments):
        d.may(axis_name="N" if stacks else d.pick(list(d.labels)))


@recipe("reshape reinterpret")
def _reshape(d: Draft) -> None:
    d.tensor()
    order = d.random.sample(range(len(d.labels)), len(d.labels))
    options = [
        {"shape": d.pick([[-1], [1, -1], [-1, 1, 1]])},
        {"shape": Tensors([np.array(x[::-1], "i4") for x in d.shapes])},
        {"rel_shape": [1.0] * (len(order) - 1) + [-1.0]},
        {"src_dims": [*order, *[-1] * d.chance(0.5)]},
        {"layout": "ABCD"[: len(order)]},
    ]
    d.give(**d.pick(options))
    d.may(dtype=d.dtype("u1 i1 i2 f4"))


@recipe("expand_dims")
def _expand_dims(d: Draft) -> None:
    d.tensor()
    count = d.pick([1, 1, 2])
    d.give(axes=d.random.sample(range(len(d.labels) + count), count))
    d.may(new_axis_names="XY"[:count])


@recipe("squeeze")
def _squeeze(d: Draft) -> None:
    d.tensor(layouts="C HWC CHW FHWC", C=1, H=1)
    d.name_axes([d.labels.index(x) for x in d.pick("C CH HC") if x in d.labels])


@recipe("transpose")
def _transpose(d: Draft) -> None:
    d.tensor(layouts=TENSORS[2:])
    if d.chance(0.8):
        d.give(perm=d.axes(9))
    d.flags("transpose_layout")
    d.may(output_layout="".join(d.labels[x] for x in d.axes(9)))


@recipe("pad")
def _pad(d: Draft) -> None:
    d.tensor()
    axes = d.axes() if d.chance(0.7) else None
    if axes:
        d.name_axes(axes)
    count = len(axes or d.labels)
    d.may(align=d.whole(1, 4, d.pick([1, count])), shape=d.whole(-1, 7, count))
    d.may(fill_value=lambda: np.float32(d.pick([1, 7, 100])))


@recipe("one_hot")
def _one_hot(d: Draft) -> None:
    d.tensor(NUMBERS, extents=(1, 2), levels=(-1, 5))
    d.give(num_classes=d.whole(1, 5))
    d.may(axis=d.whole(-1, len(d.labels)), axis_name="N", dtype=d.dtype(NUMBERS))
    d.may(on_value=5.0, off_value=2.0)


@recipe("lookup_table")
def _lookup_table(d: Draft) -> None:
    d.tensor("u1 i1 u2 i2 i4 u4 i8 u8", levels=(-2, 6))
    d.give(keys=d.whole(0, 5, 3), values=d.real(0, 99, 3))
    d.may(default_value=d.real(0, 9), dtype=d.dtype(ALL))


@recipe("permute_batch")
def _permute_batch(d: Draft) -> None:
    d.tensor()
    d.give(indices=d.whole(0, d.size - 1, d.size)().tolist())


@recipe("element_extract sequence_rearrange")
def _sequences(d: Draft) -> None:
    d.tensor(layouts="F FW FHWC FCHW", F=3)
    name = "element_map" if d.call.operator == "element_extract" else "new_order"
    d.give(**{name: d.whole(0, 2, d.pick([1, 2, 4]))})


@recipe("max min sum mean mean_square rms std_dev variance", "reductions.")
def _reduce(d: Draft) -> None:
    d.tensor(NUMBERS, levels=(-9, 9))
    if d.call.operator.endswith(("std_dev", "variance")):
        d.feed(d.real(0, 3))
    if d.chance(0.7):
        d.name_axes(d.axes(0))
    d.flags("keep_dims")
    d.may(ddof=1, dtype=d.dtype("f4 f4 i4 i8 f8"))


@recipe("normalize")
def _normalize(d: Draft) -> None:
    d.tensor("u1 i1 u2 i2 u4 i4 f4 f4", TENSORS[2:], (2, 5))
    if d.chance(0.6):
        d.name_axes(d.axes())
    d.may(mean=d.real(0, 99), stddev=d.real(1, 9), scale=d.real(1, 9), shift=d.real(0, 9))
    d.may(ddof=1, epsilon=d.real(0, 2), dtype=d.dtype("f4 u1 i1 i2 i4"))
    if d.chance(0.2):
        d.give(batch=True)


@recipe("brightness contrast brightness_contrast hue saturation hsv color_twist")
def _color(d: Draft) -> None:
    d.tensor(PIXELS, f"{FRAMES} {FRAMES} DHWC CHW FDHWC", C=3)
    factor = d.real(0, 2)
    d.may(brightness=factor, contrast=factor, saturation=factor, value=factor)
    d.may(brightness_shift=d.real(-0.3, 0.3), contrast_center=d.real(0, 99), hue=d.real(-200, 200))
    d.may(dtype=d.dtype("u1 f4 i2 i4"))


@recipe("color_space_conversion")
def _color_space(d: Draft) -> None:
    source, target = (d.pick("RGB BGR YCbCr GRAY") for _ in range(2))
    d.tensor("u1", f"{FRAMES} DHWC FDHWC", C=1 if source == "GRAY" else 3)
    d.give(image_type=Member(source), output_type=Member(target))


@recipe("equalize")
def _equalize(d: Draft) -> None:
    d.tensor("u1", "HW HWC CHW FHW FHWC FCHW")


@recipe("clahe")
def _clahe(d: Draft) -> None:
    d.tensor("u1", "HWC", (4, 12), C=d.pick([1, 3]))
    d.give(tiles_x=d.whole(1, 3), tiles_y=d.whole(1, 3), clip_limit=d.real(1, 40))
    d.flags("luma_only")


@recipe("debayer")
def _debayer(d: Draft) -> None:
    d.tensor("u1 u2", "HW HWC FHW FHWC", C=1, H=d.pick([4, 6]), W=d.pick([4, 8]))
    d.give(blue_position=d.whole(0, 1, 2))
    d.may(algorithm=d.pick("bilinear_ocv edgeaware_ocv"))


@recipe("jpeg_compression_distortion")
def _jpeg(d: Draft) -> None:
    d.tensor("u1", FRAMES, (1, 20), C=3)
    d.may(quality=d.whole(1, 100))


@recipe("flip")
def _flip(d: Draft) -> None:
    d.tensor(ALL, IMAGES)
    d.may(horizontal=d.whole(0, 1), vertical=d.whole(0, 1), depthwise=d.whole(0, 1))


def _window(d: Draft, most: int) -> None:
    def extent(*shape: int) -> Callable[[], Any]:
        return lambda: d.whole(1, most, *shape)().astype("f4")

    if d.chance(0.5):
        d.give(crop=extent(d.pick([2, d.spatial])))
    elif d.chance(0.9):
        d.give(**{f"crop_{x}": extent() for x in "whd"[: d.spatial]})
    d.may(**{f"crop_pos_{x}": d.real(0, 1) for x in "xyz"[: d.spatial]})
    d.may(rounding=d.pick("round truncate"))


def _bounds(d: Draft) -> None:
    d.give(out_of_bounds_policy=d.pick("pad trim_to_shape"))
    channels = d.shapes[0][d.labels.index("C")] if "C" in d.labels else 1
    d.may(fill_values=d.whole(0, 99, d.pick([1, channels])))


@recipe("crop crop_mirror_normalize")
def _crop(d: Draft) -> None:
    d.tensor(f"{PIXELS} f2 i8", IMAGES, (3, 6))
    outside = d.chance(0.4)
    _window(d, 8 if outside else 3)
    if outside:
        _bounds(d)
    count = d.pick([1, d.shapes[0][d.labels.find("C")] if "C" in d.labels else 1])
    d.may(mean=d.real(0, 99, count), std=d.real(1, 9, count), mirror=d.whole(0, 1))
    d.may(scale=d.real(1, 2), shift=d.real(0, 9), dtype=d.dtype("f4 f4 f2 u1 i1"))
    d.may(output_layout=d.pick(["", d.labels, "".join(d.labels[x] for x in d.axes(9))]))
    d.flags("pad_output")


@recipe("slice")
def _slice(d: Draft) -> None:
    d.tensor(ALL, TENSORS[2:], (4, 6), F=4, C=4)
    axes = d.axes()
    d.name_axes(axes)
    count, outside = len(axes), d.chance(0.4)
    start, relative = d.whole(-2 * outside, 2, count), d.real(-0.3 * outside, 0.4, count)
    form = d.pick("whole relative named named")
    if form == "named":
        d.give(**d.pick([{"start": start}, {"rel_start": relative}, {}]))
        ends = {"end": d.whole(3, 4, count), "rel_end": d.real(0.6, 1, count)}
        ends |= {"shape": d.whole(0, 2, count), "rel_shape": d.real(0, 0.5, count)}
        d.give(**dict([d.pick(list(ends.items()))]))
    else:
        d.feed(start if form == "whole" else relative)
        d.feed(d.whole(0, 2, count) if form == "whole" else d.real(0, 0.5, count))
    if outside:
        _bounds(d)
    d.may(dtype=d.dtype("f4 f2 u1"))


@recipe("erase")
def _erase(d: Draft) -> None:
    d.tensor(f"{NUMBERS} f2", TENSORS[2:])
    axes = d.axes()
    d.name_axes(axes)
    count, scale = len(axes) * d.pick([1, 2]), d.pick([1, 4])
    d.give(anchor=d.real(-0.2 * scale, scale, count), shape=d.real(0, scale, count))
    d.flags("centered_anchor", *d.pick([["normalized"], ["normalized_anchor", "normalized_shape"]]))
    channels = d.shapes[0][d.labels.index("C")] if "C" in d.labels else 1
    d.may(fill_value=lambda: d.whole(0, 99, channels)().astype("f4"))


def _sampling(d: Draft) -> None:
    d.may(**{d.pick("interp_type interp_type min_filter mag_filter"): Member(d.pick(FILTERS))})
    d.flags("antialias", "subpixel_scale")
    d.may(dtype=Member("FLOAT"))


@recipe("resize resize_crop_mirror tensor_resize")
def _resize(d: Draft) -> None:
    d.tensor("u1 u1 f4 i2 u2", IMAGES, (2, 7))
    extent, count = d.real(2, 9), d.spatial
    if d.call.operator == "tensor_resize":
        axes = [axis for axis, label in enumerate(d.labels) if label in "DHW"]
        d.name_axes(axes)
        d.give(**d.pick([{"sizes": d.real(2, 9, count)}, {"scales": d.real(0.5, 2, count)}]))
        d.may(alignment=d.real(0, 1, count), size_rounding=d.pick("round truncate ceil"))
    else:
        names = d.pick("size size resize_x resize_y resize_x,resize_y resize_shorter resize_longer")
        d.give(**{x: d.real(2, 9, count) if x == "size" else extent for x in names.split(",")})
    if d.call.arguments.keys().isdisjoint(["resize_shorter", "resize_longer"]):
        d.may(mode=d.pick("default stretch not_larger not_smaller"))
    if d.chance(0.2):
        d.give(max_size=d.real(4, 9, d.pick([1, count])))
    if d.chance(0.3):
        ends = d.random.sample([d.real(0, 0.4, count), d.real(0.6, 1, count)], 2)
        d.give(roi_start=ends[0], roi_end=ends[1], roi_relative=True)
    if d.call.operator == "resize_crop_mirror":
        _window(d, 2)
        d.may(mirror=d.whole(0, 3))
    _sampling(d)


def _warping(d: Draft) -> None:
    d.may(interp_type=Member(d.pick("INTERP_NN INTERP_LINEAR")), fill_value=d.pick([0.0, 42.0]))
    d.may(size=lambda: d.whole(1, 6, d.spatial)().astype("f4"), dtype=d.dtype("f4 u1"))


@recipe("rotate")
def _rotate(d: Draft) -> None:
    d.tensor(PIXELS, f"{FRAMES} DHWC FDHWC")
    d.give(angle=d.pick([d.real(-360, 360), lambda: d.whole(-4, 4)() * np.float32(90)]))
    if d.spatial == 3:
        d.give(axis=d.real(-1, 1, 3))
    _warping(d)
    if "size" not in d.call.arguments:
        d.flags("keep_size")


@recipe("warp_affine experimental.warp_perspective")
def _warp(d: Draft) -> None:
    is_affine = d.call.operator == "warp_affine"
    d.tensor(PIXELS, f"{FRAMES} DHWC FDHWC" if is_affine else FRAMES)
    shape, spread = ((d.spatial, d.spatial + 1), 0.3) if is_affine else ((3, 3), 0.05)

    def matrix() -> np.ndarray:
        return np.eye(*shape, dtype="f4") + d.real(-spread, spread, *shape)()

    d.feed(matrix) if d.chance(0.3) else d.give(matrix=matrix)
    _warping(d)
    d.flags("inverse_map")
    d.may(border_mode=d.pick("constant replicate reflect reflect_101 wrap"))
    d.may(pixel_origin=d.pick("corner center"))


@recipe("water sphere")
def _displace(d: Draft) -> None:
    d.tensor("u1 f4", "HWC", (2, 8))
    _warping(d)
    d.may(mask=d.whole(0, 1))
    d.may(**{f"{x}_{y}": d.real(0, 2) for x in ("ampl", "freq", "phase") for y in "xy"})


@recipe("grid_mask")
def _grid_mask(d: Draft) -> None:
    d.tensor(PIXELS, "HWC", (2, 8))
    d.may(tile=d.whole(1, 6), ratio=d.real(0, 1), angle=d.real(-3, 3))
    d.may(shift_x=d.real(-4, 4), shift_y=d.real(-4, 4))


@recipe("paste")
def _paste(d: Draft) -> None:
    d.tensor("u1", "HWC")
    d.give(ratio=d.real(1, 3), fill_value=d.whole(0, 255, d.pick([1, d.shapes[0][2]])))
    d.may(paste_x=d.real(0, 1), paste_y=d.real(0, 1), min_canvas_size=d.real(0, 9))


@recipe("multi_paste")
def _multi_paste(d: Draft) -> None:
    d.tensor("u1 i2 i4 f4", FRAMES, (4, 6), F=2)
    count = d.pick([1, 2])
    d.give(in_ids=d.whole(0, d.size - 1, count), output_size=d.whole(6, 8, 2))
    for name, least in [("shapes", 1), ("in_anchors", 0), ("out_anchors", 0)]:
        if d.chance(0.7):
            is_relative = d.chance(0.4)
            draw = d.real(0.1, 0.4, count, 2) if is_relative else d.whole(least, 2, count, 2)
            d.give(**{name + "_rel" * is_relative: Tensors([draw() for _ in range(d.size)])})
    d.may(dtype=d.dtype("u1 i2 i4 f4"))


@recipe("gaussian_blur laplacian")
def _blur(d: Draft) -> None:
    d.tensor(f"{PIXELS} f2 f8 i1", f"{IMAGES} W")
    count = d.pick([1, sum(x in "DHW" for x in d.labels)])

    def window() -> np.ndarray:
        return d.whole(1, 3, count)() * 2 + 1

    is_blur = d.call.operator == "gaussian_blur"
    d.give(**{"sigma": d.real(0.3, 2, count)} if is_blur else {})
    d.may(window_size=window, smoothing_size=window, dtype=Member("FLOAT"))
    d.may(**d.pick([{"scale": d.real(0, 1, count)}, {"normalized_kernel": True}]))


@recipe("filter")
def _filter(d: Draft) -> None:
    d.tensor("u1 u2 i2 f4", "HWC HWC HW FHWC CHW FHW", (3, 6))
    d.feed(lambda: d.real(-0.5, 0.5, d.pick([2, 3]), d.pick([2, 3]))())
    d.may(border=d.pick("reflect_101 reflect_1001 clamp wrap constant"), mode=d.pick("same valid"))
    d.may(anchor=d.whole(-1, 1, 2), dtype=Member("FLOAT"))


@recipe("audio_resample")
def _resample(d: Draft) -> None:
    """The libraries' filters agree on low tones that fade in and out."""
    d.tensor("f4 f4 i2 i1 u1 u2 i4", "t tC", (150, 200))
    for signal in d.call.inputs[0].samples:
        tone = np.hanning(len(signal)) * np.sin(np.arange(len(signal)) * d.real(0.02, 0.1)())
        top = 1 if signal.dtype.kind == "f" else np.iinfo(signal.dtype).max
        signal.T[...] = (0.5 + tone / 4 if signal.dtype.kind == "u" else tone / 2) * top
    rates = {"in_rate": d.real(8, 16), "out_rate": d.real(8, 16)}
    length = {"out_length": lambda: d.whole(100, 300)().astype("i8")}
    d.give(**d.pick([rates, length, {"scale": d.real(0.5, 2)}]))
    d.may(quality=d.real(0, 100), dtype=d.dtype("f4 i2 u1"))


@recipe("preemphasis_filter")
def _preemphasis(d: Draft) -> None:
    d.tensor(NUMBERS, "t t t Ct", (2, 9))
    d.may(preemph_coeff=d.real(0, 1), border=d.pick("zero clamp reflect"), dtype=d.dtype(NUMBERS))


@recipe("spectrogram power_spectrum")
def _spectrum(d: Draft) -> None:
    is_whole = d.call.operator == "power_spectrum"
    d.tensor("f4", "t t Ct tC", (8, 16), (-1, 1), C=2 if is_whole else 1)
    if not is_whole:
        length = d.random.randint(2, 8)
        d.give(window_length=length, window_step=d.whole(1, 5))
        d.may(window_fn=d.real(0, 1, length), layout=d.pick("ft tf"))
    d.may(nfft=d.pick([16, 17, 20, 32]), power=d.whole(1, 2), axis=d.whole(-1, 0))
    d.flags("center_windows", "reflect_padding")


@recipe("mel_filter_bank")
def _mel(d: Draft) -> None:
    d.tensor("f4", "ft ft tf Cft", levels=(0, 9), f=d.pick([9, 17]))
    d.give(nfilter=d.whole(1, 6))
    d.may(sample_rate=16000.0, freq_low=d.real(0, 999), freq_high=d.real(4000, 8000))
    d.may(mel_formula=d.pick("slaney htk"), normalize=False)


@recipe("mfcc")
def _mfcc(d: Draft) -> None:
    d.tensor("f4", "f ft tf Cft", (2, 8), (-1, 1))
    d.may(n_mfcc=d.whole(1, 6), dct_type=d.whole(1, 4), lifter=d.real(0, 9), normalize=True)
    d.may(axis=d.whole(0, len(d.labels) - 1))


@recipe("to_decibels")
def _decibels(d: Draft) -> None:
    d.tensor("f4", levels=(-1, 9))
    d.may(cutoff_db=d.real(-90, -5), multiplier=20.0, reference=d.real(0.1, 9))


@recipe("nonsilent_region")
def _nonsilent(d: Draft) -> None:
    d.tensor(NUMBERS, "t", (8, 30), (-9, 9))
    d.give(window_length=d.pick([1, 2, 4, 64]))
    d.may(cutoff_db=d.real(-9, -1), reference_power=d.real(9, 99), reset_interval=64)


def _boxes(d: Draft, ltrb: bool = True, labelled: bool = False) -> None:
    counts = [d.pick([0, 1, 2, 3, 3]) for _ in range(d.size)]
    boxes = [np.hstack([d.real(0, 0.4, n, 2)(), d.real(0.1, 0.5, n, 2)()]) for n in counts]
    d.call.inputs.append(Tensors([x + np.float32([0, 0, 0.4, 0.4]) * ltrb for x in boxes]))
    if labelled:
        d.call.inputs.append(Tensors([d.whole(1, 9, n)() for n in counts]))


@recipe("bb_flip bbox_paste")
def _move_boxes(d: Draft) -> None:
    ltrb = d.chance(0.5)
    _boxes(d, ltrb)
    d.give(ltrb=ltrb, **{"ratio": d.real(1, 3)} if d.call.operator == "bbox_paste" else {})
    d.may(horizontal=d.whole(0, 1), vertical=d.whole(0, 1))
    d.may(paste_x=d.real(0, 1), paste_y=d.real(0, 1))


@recipe("bbox_rotate")
def _rotate_boxes(d: Draft) -> None:
    ltrb = d.chance(0.5)
    _boxes(d, ltrb, d.chance(0.5))
    d.give(angle=d.real(-180, 180), input_shape=lambda: d.whole(20, 60, 2)().astype("i8"))
    d.give(bbox_layout="xyXY" if ltrb else "xyWH")
    d.may(mode=d.pick("expand halfway fixed"), remove_threshold=d.real(0, 1), shape_layout="WH")
    d.may(**d.pick([{"keep_size": True}, {"size": d.real(20, 60, 2)}]))


@recipe("box_encoder")
def _encode_boxes(d: Draft) -> None:
    _boxes(d, labelled=True)
    d.give(anchors=lambda: d.real(0, 0.4, 5, 4)() + np.float32([0, 0, 0.5, 0.5]))
    d.may(criteria=d.real(0, 1), offset=True, scale=300.0)
    d.may(means=d.real(0, 1, 4), stds=d.real(0.1, 1, 4))


@recipe("coord_flip coord_transform")
def _points(d: Draft) -> None:
    count, flips = d.pick([1, 2, 3]), d.call.operator == "coord_flip"
    d.tensor("f4" if flips else "f4 u1 i2 i4", "NC" if flips else "C NC FNC", C=count)
    if flips:  # DALI fails on labelled points
        d.call.inputs[0] = Tensors(d.call.inputs[0].samples)
    d.may(**{f"flip_{x}": d.whole(0, 1) for x in "xyz"})
    d.may(**{f"center_{x}": d.real(0, 1) for x in "xyz"}, layout="yxz"[count == 1 :][:count])
    rows = d.pick([count, count, 2])
    apart = {"M": d.real(-1, 1, rows, count), "T": d.real(-9, 9, rows)}
    d.may(**d.pick([apart, {"MT": d.real(-1, 1, rows, count + 1)}]))
    d.may(dtype=d.dtype(f"f4 {d.call.inputs[0].samples[0].dtype}"))


@recipe("translation scale rotation shear crop combine", "transforms.")
def _transform(d: Draft) -> None:
    count, name = d.pick([2, 3]), d.call.operator.split(".")[1]
    frames = d.pick([(), (), (2,)])
    d.shapes = [frames] * d.size
    for _ in range(d.pick([2, 3]) if name == "combine" else 1):
        d.feed(d.real(-2, 2, *frames, count, count + 1), "F**" if frames else "")
    vector, shears = d.real(-2, 2, count), d.real(-2, 2, *[2] if count == 2 else [3, 2])
    required = {
        "translation": {"offset": vector},
        "scale": {"scale": vector},
        "rotation": {"angle": d.real(-360, 360)} | ({"axis": vector} if count == 3 else {}),
        "shear": {d.pick("shear angles"): shears},
        "crop": {"from_end": d.real(3, 9, count)},
    }
    d.give(**required.get(name, {}))
    d.may(center=vector, from_start=vector, to_start=vector, to_end=vector)
    d.flags("reverse_order", "absolute")


@recipe("decoders.image decoders.image_crop decoders.image_slice peek_image_shape")
def _decode(d: Draft) -> None:
    def encoded() -> np.ndarray:
        image = Image.fromarray(d.whole(0, 255, *d.whole(4, 20, 2)(), 3)().astype("u1"))
        file = io.BytesIO()
        image.convert(d.pick("RGB RGB L")).save(file, d.pick("JPEG PNG BMP TIFF"))
        return np.frombuffer(file.getvalue(), "u1")

    d.feed(encoded)
    space = Member(d.pick("RGB BGR GRAY YCbCr ANY_DATA"))
    d.may(output_type=space, image_type=space, adjust_orientation=False)
    if d.call.operator.endswith("image_crop"):
        _window(d, 4)
    elif d.call.operator.endswith("slice"):
        d.give(**d.pick([{"start": d.whole(0, 2, 2)}, {"rel_start": d.real(0, 0.4, 2)}]))
        d.give(**d.pick([{"shape": d.whole(1, 2, 2)}, {"rel_end": d.real(0.7, 1, 2)}]))
        d.may(axis_names="HW")


@recipe("decoders.numpy")
def _decode_array(d: Draft) -> None:
    d.tensor()
    arrays = iter(d.call.inputs.pop().samples)

    def encoded() -> np.ndarray:
        file = io.BytesIO()
        np.save(file, np.array(next(arrays), order=d.pick("C F")))
        return np.frombuffer(file.getvalue(), "u1")

    d.feed(encoded)
    d.may(dtype=d.dtype(NUMBERS))


@recipe("decoders.audio")
def _decode_audio(d: Draft) -> None:
    def encoded() -> np.ndarray:
        file, channels = io.BytesIO(), d.pick([1, 2, 3])
        with wave.open(file, "wb") as writer:
            writer.setparams((channels, 2, d.pick([8000, 16000]), 0, "NONE", ""))
            writer.writeframes(d.whole(-9999, 9999, d.pick([1, 9]), channels)().astype("<i2"))
        return np.frombuffer(file.getvalue(), "u1")

    d.feed(encoded)
    d.may(downmix=True, dtype=d.dtype("i2 i4 f4"))


# From here on the values are drawn, so only types, shapes and layouts are compared.
EXACT = frozenset(RECIPES)


@recipe("gaussian shot salt_and_pepper", "noise.")
@recipe("uniform normal beta coin_flip", "random.")
def _noise(d: Draft) -> None:
    d.tensor(NUMBERS, levels=(0, 99))
    d.may(mean=d.real(0, 9), stddev=d.real(0, 9), factor=d.real(1, 9), prob=d.real(0, 1))
    d.may(salt_val=d.real(0, 9), pepper_val=d.real(0, 9), salt_vs_pepper=d.real(0, 1))
    d.may(alpha=d.real(1, 3), beta=d.real(1, 3), probability=d.real(0, 1), per_channel=True)
    d.may(**d.pick([{"values": d.real(0, 9, 3)}, {"range": [1.0, 9.0]}]), dtype=d.dtype(ALL))


@recipe("random.choice")
def _choice(d: Draft) -> None:
    d.tensor(ALL, "N NW", N=4)
    d.may(p=lambda: np.float32([0.5, 0.25, 0, 0.25]), shape=d.whole(0, 3, d.pick([1, 2])))


@recipe("random_resized_crop")
def _random_resized_crop(d: Draft) -> None:
    d.tensor("u1 f4 i2 u2", "HWC HWC FHWC CHW FCHW", (2, 7))
    d.give(size=d.whole(1, 5, d.pick([1, 2])))
    d.may(random_area=[0.3, 0.9], random_aspect_ratio=[0.5, 2.0], num_attempts=d.whole(1, 9))
    _sampling(d)


@recipe("random_crop_generator")
def _crop_generator(d: Draft) -> None:
    dtype, rank = d.pick("i4 i8 u1 u8"), d.pick([2, 3])
    d.feed(lambda: d.whole(1, 50, rank)().astype(dtype))
    d.may(random_area=[0.3, 0.9], random_aspect_ratio=[0.5, 2.0], num_attempts=d.whole(1, 9))


@recipe("roi_random_crop")
def _roi_random_crop(d: Draft) -> None:
    d.tensor(ALL, "W HW DHW", (4, 6))
    rank = len(d.labels)
    d.give(crop_shape=d.whole(1, 4, rank), roi_start=d.whole(0, 2, rank))
    d.give(**d.pick([{"roi_end": d.whole(2, 4, rank)}, {"roi_shape": d.whole(0, 2, rank)}]))


@recipe("segmentation.random_mask_pixel segmentation.random_object_bbox")
def _masks(d: Draft) -> None:
    d.tensor("u1 i1 i2 u2 i4 u4", "W HW DHW", levels=(0, 4))
    d.may(foreground=d.whole(0, 1), format=d.pick("anchor_shape start_end box"))
    d.may(output_class=True, k_largest=2, foreground_prob=d.real(0, 1), background=d.whole(0, 1))


# And from here on the extents are drawn too.
SHAPED = frozenset(RECIPES)
RECIPES["decoders.image_random_crop"] = _decode


@recipe("random_bbox_crop")
def _random_bbox_crop(d: Draft) -> None:
    ltrb = d.chance(0.5)
    _boxes(d, ltrb, d.chance(0.5))
    d.give(bbox_layout="xyXY" if ltrb else "xyWH", total_num_attempts=20, quiet=True)
    window = {"crop_shape": d.whole(5, 9, 2), "input_shape": d.whole(9, 20, 2)}
    d.give(**d.pick([window, {"scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0]}]))
    d.may(thresholds=d.real(0, 0.5, 2), threshold_type="overlap", bbox_prune_threshold=0.5)
    d.flags("allow_no_crop", "all_boxes_above_threshold", "output_bbox_indices")
