"""Python makes one batch while its calls are recorded, and native code repeats them for the next.

This serves a whole program if all its steps keep the rules of `recording`, and otherwise each group
of plans and draws.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._engine.program import BodyStep, Program, Recorder
from feedline._ir.graph import Node
from feedline._native import recording
from feedline._native.hashing import STEP_FACTOR, Key
from feedline._native.jit import MOST_WORDS, Int64s, Int64Table, inlined, kernel
from feedline._native.memory import (
    address_of,
    c_function,
    call_entry,
    fetch_add,
    stack_words,
)
from feedline._native.recording import Made, Recording
from feedline._ops.context import Context
from feedline._ops.readers.reader import Names
from feedline._ops.step import Backend, Section, Work
from feedline._ops.structure.fused import first_parameter
from feedline._storage.batch import Batch

# A row is a call, and then: the bounds of its result, the word that holds a key if one does, that
# key in this epoch, and the step that made the call.
_LEAST, _MOST, _KEY_WORD, _EPOCH_KEY, _STEP, _ROW = range(MOST_WORDS, MOST_WORDS + 6)
_KEY_BITS = (1 << 63) - 1
_FAILED = -1
_FIRST_PAUSE, _LONGEST_PAUSE = 4, 64  # batches before a recording; it grows while replays fail
_LIFETIME = 500_000_000  # nanoseconds of serial work; then reading may have become worth sharing

_read_clock, _CLOCK = c_function("clock_gettime", np.int32), getattr(time, "CLOCK_MONOTONIC", 0)


@inlined
def _repeat(call: Int64s, step: int, results: Int64s) -> bool:
    if call[_KEY_WORD]:
        call[call[_KEY_WORD]] = (call[_EPOCH_KEY] + step * STEP_FACTOR) & _KEY_BITS
    results[0] = 0
    return not call_entry(call, results) and call[_LEAST] <= results[0] <= call[_MOST]


@inlined
def _nanoseconds(spare: Int64s) -> int:
    _read_clock(np.int32(_CLOCK), address_of(spare))
    return spare[0] * 1_000_000_000 + spare[1]


@kernel()
def _replay_briefly(calls: Int64Table, step: int) -> int:
    results = stack_words(1)
    for call in calls:
        if not _repeat(call, step, results):
            return _FAILED
    return 0


@kernel(nogil=True)
def _replay_timed(calls: Int64Table, step: int, totals: Int64s) -> int:
    """Add each call's nanoseconds to its step's total, and return those of all."""
    spare = stack_words(2)
    began = last = _nanoseconds(spare)
    for call in calls:
        if not _repeat(call, step, spare):
            return _FAILED
        now = _nanoseconds(spare)
        fetch_add(totals, call[_STEP], now - last)
        last = now
    return last - began


class _Tape:
    """One batch's calls, with the arrays that they read and write, for one batch at a time."""

    def __init__(
        self, noted: Recording, steps: Sequence[int], size: int, inputs: Sequence[Batch]
    ) -> None:
        self._inputs, self._size, self._epoch = inputs, size, -1
        self._entries, self.time_left = noted.entries, _LIFETIME
        self._calls = calls = np.zeros((len(noted.entries), _ROW), np.int64)
        self._keys: dict[int, Key] = {}
        self.outputs: list[tuple[Callable[[], Any], str, Callable[[Sequence[Any]], Any]]] = []
        """For each: what gives its array, its layout, and what gives its names."""
        self.parts: list[Any] = []
        """Tables of calls, sections and actions."""
        first = 0
        for is_made, run in itertools.groupby(noted.entries, lambda x: isinstance(x, Made)):
            entries = list(run)
            self.parts += [calls[first : first + len(entries)]] if is_made else entries
            for number, made in enumerate(entries if is_made else (), first):
                row, word = calls[number], 1
                row[:MOST_WORDS] = made.kernel.bind(*made.arguments).words
                row[[_LEAST, _MOST, _STEP]] = made.least, made.most, steps[number]
                for argument in made.arguments:
                    if isinstance(argument, Key):
                        self._keys[number], row[_KEY_WORD] = argument, word
                    word += 1 + getattr(argument, "ndim", 0)
            first += len(entries)

    def load(self, context: Context, operands: Sequence[Batch]) -> bool:
        """Take a batch's inputs, if it is of the recorded kind."""
        epoch, _, size = context.tick[:3]
        if size != self._size:
            return False
        for kept, batch in zip(self._inputs, operands, strict=True):
            table: Any = kept.samples
            given: Any = batch.samples
            is_alike = type(given) is np.ndarray and given.shape == table.shape
            if not (is_alike and given.dtype == table.dtype and batch.layout() == kept.layout()):
                return False
            table[...] = given
        if epoch != self._epoch:
            self._epoch = epoch
            for number, key in self._keys.items():
                self._calls[number, _EPOCH_KEY] = key.of_epoch(epoch)
        return True


class Replayer:
    """Runs a program as `Program.run` does. With `totals` it times the steps, and frees the GIL."""

    def __init__(self, program: Program, record: Recorder, totals: np.ndarray | None) -> None:
        self._program, self._record, self._totals = program, record, totals
        self._tapes: list[_Tape] = []
        # A section's width follows from its last time, and the first times are not typical.
        self._first_pause = self._batches_to_wait = 0 if totals is None else _FIRST_PAUSE
        self._pause = 0

    def close(self) -> None:
        self._tapes.clear()

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        try:
            tape = self._tapes.pop()
        except IndexError:
            return (yield from self._in_python(context, operands))
        if not tape.load(context, operands):
            self._batches_to_wait = self._first_pause
            return (yield from self._in_python(context, operands))
        step, totals = context.tick.step, self._totals
        for part in tape.parts:
            if type(part) is Section:
                yield part
                continue
            if type(part) is not np.ndarray:
                spent = 0 if part() else _FAILED
            elif totals is None:
                spent = _replay_briefly(part, step)
            else:
                spent = _replay_timed(part, step, totals)
            if spent == _FAILED:
                del tape, part  # with the memory that they hold
                self._back_off()
                return (yield from self._in_python(context, operands))
            tape.time_left -= spent
        outputs = [Batch(made(), layout, names(operands)) for made, layout, names in tape.outputs]
        self._pause = 0
        if tape.time_left > 0:
            self._tapes.append(tape)
        return outputs

    def _back_off(self) -> None:
        self._batches_to_wait = self._pause = min(2 * self._pause + 1, _LONGEST_PAUSE)

    def _in_python(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        self._batches_to_wait -= 1
        if self._batches_to_wait >= 0 or not _are_dense(operands):
            return (yield from self._program.run(context, operands, self._record))
        inputs = [x.like(np.array(x.samples, order="C"), x.layout(), x.sources) for x in operands]
        noted, steps = Recording(), list[int]()

        def record(number: int, began: int, ended: int) -> None:
            self._record(number, began, ended)
            if active := recording.current():  # sections hold this, so `noted` would make a cycle
                steps.extend([number] * (len(active.entries) - len(steps)))

        work = self._program.run(context, inputs, record)
        while True:
            try:
                with noted.active():
                    section = next(work)
            except StopIteration as finished:
                outputs = finished.value
                break
            noted.entries.append(section)
            yield section
        if not (noted.can_replay and _are_dense(outputs)) or _reads_renewed(noted):
            self._back_off()
            return outputs
        tape = _Tape(noted, steps, context.tick.size, inputs)
        renewed = {id(array): latest for array, latest in noted.renewed}
        results = []
        for value, batch in zip(self._program.graph.outputs, outputs, strict=True):
            array, names = batch.samples, _namer(value.node, batch, inputs)
            tape.outputs.append((renewed.get(id(array)) or array.copy, batch.layout(), names))
            array = array if id(array) in renewed else array.copy()
            results.append(Batch(array, batch.layout(), names(operands)))
        self._tapes.append(tape)
        return results


def _reads_renewed(noted: Recording) -> bool:
    arguments = (x for each in noted.entries if isinstance(each, Made) for x in each.arguments)
    arrays = (x for x in arguments if isinstance(x, np.ndarray))
    return any(np.may_share_memory(x, y) for x in arrays for y, _ in noted.renewed)


def _are_dense(batches: Sequence[Batch]) -> bool:
    return all(type(batch.samples) is np.ndarray for batch in batches)


def _namer(node: Node, output: Batch, inputs: Sequence[Batch]) -> Callable[[Sequence[Any]], Any]:
    """From any batch's inputs to this output's names."""
    names = output.sources
    for place, batch in enumerate(inputs):
        if isinstance(names, Names) and names.indices is batch.samples:
            return lambda operands: Names(names.source, operands[place].samples, names.port)
    first = first_parameter(node)
    return lambda operands: None if first is None else operands[first].sources


class ReplayStep(BodyStep):
    """A group of plans and draws."""

    names_results = replays = True

    def __init__(self, node: Node, backend: Backend) -> None:
        super().__init__(node, node.attributes["body"], backend)
        self.method = "replayed"
        self._replayer = Replayer(self._program, lambda *_: None, None)

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        run = super().run if recording.current() else self._replayer.run
        return run(context, operands)
