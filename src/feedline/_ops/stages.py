"""The contract for fast operators, and the native loop that takes a sample through several.

An operator's `prepare` runs once for a batch. It makes tables, binds them to a *sample kernel*, and
says what shapes will result. A sample kernel allocates nothing, and begins with these parameters:

    @sample_kernel
    def invert(sample: int, inputs: Inputs, target: Bytes, scratch: Bytes, maxima: Int64s) -> None:

It fills `target`, which holds just this sample's result. `scratch` is aligned, and at least as long
as the stage asked for. One that returns False leaves that sample to the operator's plain `run`.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from feedline._native import bands
from feedline._native.bands import BAND_WORDS
from feedline._native.jit import (
    MOST_WORDS,
    ArrayOf,
    Bytes,
    Call,
    Int64s,
    Int64Table,
    Kernel,
    inlined,
    kernel,
    routine,
)
from feedline._native.memory import (
    ALIGNMENT,
    address_of,
    array_at,
    call_entry,
    claim,
    copy_bytes,
    stack_words,
)

Inputs = Int64Table
"""The address and the size in bytes of each input's sample."""
Int64Cube = Annotated[np.ndarray, ArrayOf(np.int64, 3)]

MOST_INPUTS = 16
SLACK = 3 * ALIGNMENT
_CALL_WORDS = MOST_WORDS + 2 * (MOST_INPUTS + 1)  # with its inputs, and a band
_NO_INPUTS, _NO_BYTES = np.empty((0, 2), np.int64), np.empty(0, np.uint8)

# The words of a call that stand for a sample kernel's first parameters.
_SAMPLE, _INPUTS, _INPUT_COUNT, _, _TARGET, _TARGET_SIZE, _SCRATCH, _SCRATCH_SIZE = range(1, 9)
# A stage's row is its call, and then these. A value is the number of a row of places.
# If it gives bands, `GIVES` is the address of its bytes of scratch for each sample.
FAILED, FRAMES, GIVES, RESULT, READS, FIRST_INPUT = range(MOST_WORDS, MOST_WORDS + 6)
ROW_WORDS = FIRST_INPUT + MOST_INPUTS
# A place is a sample's address and size. A negative address counts from a worker's memory.
ADDRESS, SIZE = range(2)
MADE = -1


class SampleKernel(Kernel[..., Any]):
    def with_tables(self, *tables: Any) -> Call:
        return self.bind(0, _NO_INPUTS, _NO_BYTES, _NO_BYTES, *tables)


def sample_kernel(function: Callable[..., bool | None]) -> SampleKernel:
    return SampleKernel(function, nogil=True)


@inlined
def input_of(inputs: Inputs, number: int, element: Any) -> tuple[Any]:
    """One input's sample as a flat array of a NumPy type: `(values,) = input_of(...)`."""
    one = array_at(0, 0, element)
    return (array_at(inputs[number, ADDRESS], inputs[number, SIZE] // one.itemsize, element),)


@inlined
def _aligned(size: int) -> int:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


@kernel()
def measure(
    shapes: Int64Table, itemsize: int, gap: int, most_values: float, places: Int64Table
) -> bool:
    """Lay samples one after another from address 0, with a gap after each.

    Returns whether no shape names too many values.
    """
    total, most = 0, 0.0
    for sample in range(len(shapes)):
        size, named = itemsize, 1.0
        for axis in range(shapes.shape[1]):
            size *= shapes[sample, axis]
            named *= max(shapes[sample, axis], 1)
        places[ADDRESS, sample], places[SIZE, sample] = total, size
        total, most = total + size + gap, max(most, named)
    return most <= most_values


@kernel()
def are_equal(shapes: Int64Table) -> bool:
    is_uniform = True
    for sample in range(len(shapes)):
        for axis in range(shapes.shape[1]):
            is_uniform &= shapes[sample, axis] == shapes[0, axis]
    return is_uniform


@kernel()
def move_into(buffer: Bytes, places: Int64Table) -> bool:
    """Returns whether the samples fit, so that a replay fails if they do not."""
    end = places[ADDRESS, -1] + places[SIZE, -1]
    for sample in range(places.shape[1]):
        places[ADDRESS, sample] += address_of(buffer)
    return end <= len(buffer)


@kernel()
def move_to(addresses: Int64s, places: Int64Table) -> None:
    copy_bytes(places[ADDRESS], addresses)


@kernel()
def add_need(scratch: Int64s, beside: Int64s, needs: Int64Table) -> None:
    """The bytes of scratch of a stage and of one that runs with it, for any sample or for each."""
    for sample in range(needs.shape[1]):
        need = _aligned(scratch[sample % len(scratch)]) + _aligned(beside[sample % len(beside)])
        needs[SIZE, sample] = max(needs[SIZE, sample], need)


@kernel()
def plan_memory(
    slots: Int64s, places: Int64Cube, needs: Int64Table, allowance: int, most: Int64s
) -> None:
    """Give each value that has a slot its place in a worker's memory. Values of a slot take turns.

    `needs` has each sample's bytes of scratch, and gets where that ends and all that it needs.
    `most` gets the most that any sample needs within the allowance.

    The first slot lies last. It has the decoded image, of which bands touch only the start.
    """
    most[0] = 0
    for sample in range(places.shape[2]):
        start = needs[ADDRESS, sample] = needs[SIZE, sample]
        for slot in range(len(slots) - 1, -1, -1):
            size = 0
            for value in range(len(slots)):
                if slots[value] == slot:
                    places[value, ADDRESS, sample] = ~start
                    size = max(size, places[value, SIZE, sample] + SLACK)
            start += _aligned(size)
        needs[SIZE, sample] = start
        if needs[SIZE, sample] <= allowance:
            most[0] = max(most[0], needs[SIZE, sample])


@routine
def _fill_call(
    call: Int64s, stage: Int64s, sample: int, places: Int64Cube, memory: Bytes, scratch: Bytes
) -> None:
    inputs = call[MOST_WORDS:]
    copy_bytes(call, stage[:MOST_WORDS])
    call[_SAMPLE], call[_INPUTS], call[_INPUT_COUNT] = sample, address_of(inputs), stage[READS]
    call[_SCRATCH], call[_SCRATCH_SIZE] = address_of(scratch), len(scratch)
    for number in range(-1, stage[READS]):
        value = stage[FIRST_INPUT + number] if number >= 0 else stage[RESULT]
        address, size = places[value, ADDRESS, sample], places[value, SIZE, sample]
        place = inputs[2 * number :] if number >= 0 else call[_TARGET:]
        place[ADDRESS] = address if address >= 0 else address_of(memory) + ~address
        place[SIZE] = size


@inlined
def _add_band(call: Int64s, band: Int64s) -> None:
    place = call[MOST_WORDS + 2 * call[_INPUT_COUNT] :]
    place[ADDRESS], place[SIZE] = address_of(band), band.itemsize * len(band)
    call[_INPUT_COUNT] += 1


@routine
def _make_call(call: Int64s, stage: Int64s) -> bool:
    """Returns whether the kernel made the sample."""
    inputs, results, sample = call[MOST_WORDS:], stack_words(1), call[_SAMPLE]
    first, end = sample, sample + 1
    if stage[FRAMES]:
        firsts = array_at(stage[FRAMES], sample + 2, np.int64)
        first, end = firsts[sample], firsts[sample + 1]
        inputs[SIZE] //= end - first
        call[_TARGET_SIZE] //= end - first
    for frame in range(first, end):
        call[_SAMPLE], results[0] = frame, True
        if call_entry(call, results):
            stage[FAILED] = True
        if stage[FAILED] or not results[0]:
            return False
        inputs[ADDRESS] += inputs[SIZE]
        call[_TARGET] += call[_TARGET_SIZE]
    return True


@kernel(nogil=True)
def run_sample(
    stages: Int64Table, sample: int, places: Int64Cube, memory: Bytes, scratch_bytes: int
) -> bool:
    """Returns whether every stage's kernel took the sample. The memory begins with its scratch."""
    return _run_stages(stages, sample, places, memory, scratch_bytes)


@routine
def _run_stages(
    stages: Int64Table, sample: int, places: Int64Cube, memory: Bytes, scratch_bytes: int
) -> bool:
    call, taker, band = stack_words(_CALL_WORDS), stack_words(_CALL_WORDS), stack_words(BAND_WORDS)
    scratch, number = memory[:scratch_bytes], 0
    while number < len(stages):
        _fill_call(call, stages[number], sample, places, memory, scratch)
        if stages[number, GIVES] and number + 1 < len(stages):
            own = _aligned(array_at(stages[number, GIVES], sample + 1, np.int64)[sample])
            _fill_call(taker, stages[number + 1], sample, places, memory, scratch[own:])
            bands.begin(band, taker)
            _add_band(call, band)
            _add_band(taker, band)
            is_given = _make_call(call, stages[number])
            band[bands.READY], number = call[_TARGET_SIZE], number + 1
            if not (is_given and _make_call(taker, stages[number])):
                return False
        elif not _make_call(call, stages[number]):
            return False
        number += 1
    return True


@kernel(nogil=True)
def run_samples(
    counter: Int64s, stages: Int64Table, places: Int64Cube, needs: Int64Table, memory: Bytes
) -> None:
    """Take samples until none is left. The need of each that is made becomes `MADE`.

    `counter` has the next sample, and how many are made.
    """
    sample = claim(counter)
    while sample < needs.shape[1]:
        fits = needs[SIZE, sample] <= len(memory)
        if fits and _run_stages(stages, sample, places, memory, needs[ADDRESS, sample]):
            needs[SIZE, sample] = MADE
            claim(counter[1:])
        sample = claim(counter)
