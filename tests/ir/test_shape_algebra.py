import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.ir import DataType, Dimension, PartialShape, TensorType

quick = settings(derandomize=True, deadline=None, max_examples=80)

# Bounds stay below the last extent, which so stands for all the larger ones.
EXTENTS = range(6)
DIMENSIONS = [Dimension(low, high) for low in range(5) for high in [*range(low, 5), -1]]
shapes = st.builds(PartialShape, st.none() | st.lists(st.sampled_from(DIMENSIONS), max_size=2))
CONCRETE = [each for rank in range(4) for each in itertools.product(EXTENTS, repeat=rank)]


def members(shape):
    return {each for each in CONCRETE if shape.admits(each)}


def attempt(function, *operands):
    try:
        return function(*operands)
    except ValueError:
        return None


def test_dimensions_behave_as_sets_of_extents():
    for left, right in itertools.product(DIMENSIONS, repeat=2):
        ours, theirs = ({x for x in EXTENTS if x in each} for each in (left, right))
        assert left.is_static == (len(ours) == 1) != left.is_dynamic
        assert left.compatible(right) == bool(ours & theirs)
        assert (left.refines(right), left.relaxes(right)) == (ours <= theirs, ours >= theirs)
        merged = attempt(left.merge, right)
        assert {x for x in EXTENTS if merged is not None and x in merged} == ours & theirs


@quick
@given(shapes, shapes)
def test_shapes_behave_as_sets_of_concrete_shapes(left, right):
    ours, theirs = members(left), members(right)
    assert left.is_static == (len(ours) == 1)
    assert left.compatible(right) == bool(ours & theirs)
    assert (left.refines(right), left.relaxes(right)) == (ours <= theirs, ours >= theirs)
    merged = attempt(left.merge, right)
    assert (members(merged) if merged else set()) == ours & theirs


@pytest.mark.parametrize("combine", [PartialShape.merge, PartialShape.broadcast])
@quick
@given(shapes, shapes)
def test_combining_is_commutative_and_idempotent(combine, left, right):
    assert attempt(combine, left, right) == attempt(combine, right, left)
    assert combine(left, left) == left


@quick
@given(shapes, shapes, shapes)
def test_merging_is_associative(a, b, c):
    assert attempt(lambda: a.merge(b).merge(c)) == attempt(lambda: a.merge(b.merge(c)))


@quick
@given(shapes.filter(lambda x: x.rank is not None), shapes.filter(lambda x: x.rank is not None))
def test_broadcast_covers_all_that_numpy_gives(left, right):
    pairs = itertools.product(members(left), members(right))
    results = {attempt(np.broadcast_shapes, *pair) for pair in pairs} - {None}
    inferred = attempt(left.broadcast, right)
    assert (inferred is None) == (not results)
    assert all(inferred.admits(each) for each in results)


@quick
@given(shapes)
def test_text_round_trips(shape):
    again = PartialShape(str(shape))
    assert again == shape and hash(again) == hash(shape)


@pytest.mark.parametrize("text", ["[?,3..9,2..,..4,0]", "[...]", "[]"])
def test_spelling(text):
    assert str(PartialShape(text)) == text


@pytest.mark.parametrize("text", ["[3..1]", "[-2]", "[a]", "[1,,2]", "[1.5]", "[...,3]"])
def test_nonsense_is_refused(text):
    with pytest.raises(ValueError, match=r"dimension|extent"):
        PartialShape(text)


def test_types_merge_part_by_part():
    merged = TensorType(DataType.FLOAT, "[..4,?,3]").merge(TensorType(None, "[2..,5,?]", "HWC"))
    assert str(merged) == "float32[2..4,5,3] HWC"
    assert merged.max_bytes == 4 * 5 * 3 * 4
    for other in (TensorType(DataType.UINT8), TensorType(layout="CHW"), TensorType(shape="[1]")):
        with pytest.raises(ValueError, match="contradict"):
            merged.merge(other)
