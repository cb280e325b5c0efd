"""From a cursor to a checkpoint, and back. Going back is one seek."""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

from feedline._data import checkpoint
from feedline._data.checkpoint import Checkpoint, ReaderState, SamplerState, rank_number, refusal
from feedline._data.cursor import Cursor, Phase, Position, State
from feedline._data.epochs import Epochs, LastBatchPolicy, sampled_epochs
from feedline._data.external import SourcePosition
from feedline._data.order import Order, Remainder
from feedline._data.samplers import Sampler
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph
from feedline._ops.base import citing
from feedline._ops.readers.blocks import Blocks
from feedline._ops.readers.reader import Reader

_SHARE_THE_ORDER = "save it with `enable_checkpointing=True`, or give each shard its own checkpoint"


def checkpoint_of(
    cursor: Cursor,
    defined: Graph,
    analysed: Graph,
    first_version: int,
    drawn_seed: int | None,
    position: Position,
) -> Checkpoint:
    """What is prefetched does not count."""
    tick = cursor.tick_at(position)

    def state_of(reader: Reader, order: Order) -> ReaderState:
        epoch, start = order.locate(tick, cursor.batch_size)
        with citing(reader.node):
            is_given = reader.sampler is not None or reader.batch_sampler is not None
            each = order.sampler if is_given else None
            sampler = (
                SamplerState(each.seed, epoch, start > 0, each.digest(epoch)) if each else None
            )
        return ReaderState(reader.sample_count, reader.fingerprint, order, sampler)

    return Checkpoint(
        checkpoint.digests(defined),
        checkpoint.seeds(analysed),
        rank_number(first_version),
        cursor.batch_size,
        position.epoch,
        position.step,
        tick.offset,
        cursor.state.phase is Phase.ENDED,
        cursor.epochs,
        {x: state_of(cursor.executor.readers[x], y) for x, y in cursor.orders.items()},
        {name: source.position(position.serial) for name, source in cursor.sources.items()},
        first_version,
        drawn_seed,
    )


def resumption(
    cursor: Cursor, saved: Checkpoint, readers: Mapping[str, Reader], orders: Mapping[str, Order]
) -> Callable[[], None]:
    """Refuse a checkpoint of the same graph, or return what goes there with these readers."""
    _require_same_data(cursor, readers, orders, saved)
    orders = {name: replace(each, remainder=None) for name, each in orders.items()}
    epochs = (
        cursor.epochs_for(cursor.rule, orders) if cursor.rule else _as_saved(cursor, orders, saved)
    )
    is_over = saved.epochs is not None and saved.step >= saved.epochs.steps_in(saved.epoch)
    is_midway = not is_over and (saved.step > 0 or _has_remainder(saved))
    if (epochs is None) != (saved.epochs is None) and (is_midway or saved.offset):
        users = "`run` or an endless iterator", "an iterator with epochs"
        raise refusal(f"it was saved under {users[epochs is None]}, not {users[bool(epochs)]}")
    is_midway |= epochs is None and saved.offset > 0
    orders = _with_saved_windows(readers, orders, saved, is_midway)
    orders |= _saved_orders(readers, orders, saved, is_midway)
    step, sources = saved.step, _source_positions(cursor, saved, is_over or saved.ended)
    before = {x: _with_blocks(y.order, orders[x].blocks) for x, y in saved.readers.items()}
    ours, theirs = (epochs, cursor.batch_size, orders), (saved.epochs, saved.batch_size, before)
    if is_midway and _batches(*ours) != _batches(*theirs):
        if any(each.steps for each in orders.values()):
            raise refusal("a 'batch_sampler' can't go to other shards or batches in mid-epoch")
        if sources:
            raise refusal("an external source can't go to other shards or batches in mid-epoch")
        orders, step = _resharded(saved, before, epochs, orders), 0
    elif is_midway:
        orders = {x: replace(y, remainder=before[x].remainder) for x, y in orders.items()}
    if epochs and epochs.of_reader:
        cut = epochs.shards.dataset, epochs.shards.steps
        same = (x for x in orders.values() if (x.dataset, x.steps) == cut)
        epochs = replace(epochs, shards=next(same))
    phase = Phase.RESUMED
    if epochs and (is_over or step >= epochs.steps_in(saved.epoch)):
        step, phase = epochs.steps, Phase.USED
    position = Position(saved.epoch, step, saved.offset)
    state = State(position, Phase.ENDED if saved.ended else phase, restored=saved)
    return functools.partial(cursor.go_to, state, orders, epochs, sources)


def _with_saved_windows(
    readers: Mapping[str, Reader], orders: Mapping[str, Order], saved: Checkpoint, is_midway: bool
) -> dict[str, Order]:
    """A job keeps its kind of order, unless an argument asks for another between epochs."""
    found = {}
    for name, order in orders.items():
        # Paired readers share the one window, which counts in the first one's blocks.
        group = [readers[x] for x, y in orders.items() if y.leader == order.leader]
        window, leader = saved.readers[name].order.window, readers[order.leader or name]
        is_asked = any(x.given("shuffle_window") or x.given("shuffle_window_bytes") for x in group)
        if is_asked and (window and window[:3]) != (order.window and order.window[:3]):
            if is_midway:
                raise refusal(f"the shuffle window of {name!r} can't change in mid-epoch")
            window = order.window
        found[name] = order.in_windows(window, leader)
    return found


def _with_blocks(order: Order, blocks: Blocks | None) -> Order:
    rest = order.remainder
    rest = rest and replace(rest, before=_with_blocks(rest.before, blocks))
    return replace(order, blocks=blocks, remainder=rest)


def _require_same_data(
    cursor: Cursor, readers: Mapping[str, Reader], orders: Mapping[str, Order], saved: Checkpoint
) -> None:
    ours, theirs = (sorted({*readers, *cursor.sources}), sorted(saved.readers | saved.sources))
    if ours != theirs:
        raise refusal(f"its readers and sources are named {theirs}, but these {ours}")
    for name, reader in readers.items():
        state = saved.readers[name]
        for before, now in (
            (state.sample_count, reader.sample_count),
            (state.order.size, orders[name].size),
        ):
            if before != now:
                raise refusal(f"it is of another dataset: {name!r} had {before} samples, not {now}")
        if state.fingerprint != reader.fingerprint:
            raise refusal(
                f"it is of another dataset: the samples of {name!r} or their order differ"
            )


def _source_positions(
    cursor: Cursor, saved: Checkpoint, ends_epoch: bool
) -> dict[str, SourcePosition]:
    """Where to send each source that can be sent. One that would repeat its data is refused."""
    positions = {}
    for name, source in cursor.sources.items():
        operator, position = source.operator, saved.sources[name]
        if operator.source is None or operator.resumes_itself:
            continue
        if position is None:
            if saved.offset:
                problem = "the checkpoint has no position for this source, so it starts again"
                operator.node.origin.warn(problem)
        elif source.can_seek:
            positions[name] = position
        elif position[1] and not (ends_epoch and operator.cycle == "raise"):
            problem = (
                "the checkpoint can't move this 'source', which would give its data again; use a "
                "list or a callable that takes its position, or move it yourself and say so with "
                "`resumes_itself=True`"
            )
            raise PipelineError(operator.node.origin.cite(problem))
    return positions


def _saved_orders(
    readers: Mapping[str, Reader], orders: Mapping[str, Order], saved: Checkpoint, is_midway: bool
) -> dict[str, Order]:
    """With the checkpoint's seeds. Where each rank has a whole dataset, others keep their own."""
    is_own = saved.is_own({name: (x.shard_id, x.shard_count) for name, x in orders.items()})
    found, samplers = {}, dict[Sampler | None, Sampler | None]()
    # Paired readers share a sampler, whose state is under the one that was given it.
    for name in sorted(orders, key=lambda name: saved.readers[name].sampler is None):
        order, state = orders[name], saved.readers[name]
        if is_own or max(order.shard_count, state.order.shard_count) > 1:
            if order.sampler not in samplers:
                # A batch sampler's batches are cut for the shards.
                is_comparable = not order.steps or order.shard_count == state.order.shard_count
                samplers[order.sampler] = _sampler_from(
                    readers[name], order.sampler, state.sampler, is_comparable
                )
            lookup = samplers[order.sampler] or order.lookup
            found[name] = replace(_order_from(order, state, is_midway), lookup=lookup)
    return found


def _sampler_from(
    reader: Reader, sampler: Sampler | None, state: SamplerState | None, is_comparable: bool
) -> Sampler | None:
    if sampler is None or state is None:
        if sampler is not state:
            raise refusal(f"{reader.node.name!r} has a sampler in only one of the two jobs")
        return None
    if sampler.seed != state.seed:
        sampler = sampler.with_seed(state.seed)
    with citing(reader.node):
        differs = is_comparable and sampler.digest(state.epoch) != state.digest
    if differs:
        problem = (
            f"the sampler of {reader.node.name!r} gives other indices for epoch {state.epoch} "
            "than before the checkpoint; seed it from the epoch in a `set_epoch` method"
        )
        if state.has_begun:
            raise refusal(problem)
        warnings.warn(problem, stacklevel=1)
    return sampler


def _as_saved(cursor: Cursor, orders: Mapping[str, Order], saved: Checkpoint) -> Epochs | None:
    """The epochs that the checkpoint's iterator had, on this pipeline's shard."""
    if (epochs := saved.epochs) is None:
        return None
    if sampled := sampled_epochs(orders, cursor.batch_size):
        return sampled
    followed = (orders[x] for x, y in saved.readers.items() if y.order.dataset == epochs.dataset)
    return replace(epochs, shards=next(followed, epochs.shards), batch_size=cursor.batch_size)


def _has_remainder(saved: Checkpoint) -> bool:
    remainders = (state.order.remainder for state in saved.readers.values())
    return any(each and each.epoch == saved.epoch for each in remainders)


def _order_from(ours: Order, state: ReaderState, is_midway: bool) -> Order:
    theirs = state.order
    same_count = ours.shard_count == theirs.shard_count
    if same_count and (ours.shard_id == theirs.shard_id or theirs.is_common):
        return replace(ours, shard_seed=theirs.shard_seed, is_common=theirs.is_common)
    if is_midway and not theirs.is_common:
        raise refusal(
            f"it is of shard {theirs.shard_id} of {theirs.shard_count}, and does not tell what the "
            f"other shards have read; {_SHARE_THE_ORDER}"
        )
    return ours


def _batches(epochs: Epochs | None, batch_size: int, orders: dict[str, Order]) -> object:
    """All that decides where an epoch's batches begin."""
    cut = epochs and (epochs.policy, epochs.of_reader, epochs.shards.dataset)
    return cut, batch_size, {name: order.shard_count for name, order in orders.items()}


def _resharded(
    saved: Checkpoint, theirs: dict[str, Order], epochs: Epochs | None, orders: dict[str, Order]
) -> dict[str, Order]:
    """Orders whose shards share what no shard had reached in the checkpoint's epoch."""
    before = saved.epochs
    follows_one = before and epochs and before.of_reader and epochs.of_reader
    if not (before and epochs and follows_one and before.shards.size == epochs.shards.size):
        raise refusal(
            "the batch size, the number of shards or the last batch policy differs, which needs "
            "an iterator with the same 'reader_name' both when saving and when resuming"
        )
    resharded = dict(orders)
    saves_last = before.policy is LastBatchPolicy.PARTIAL
    for name, state in saved.readers.items():
        if state.order.dataset != before.dataset:
            continue
        if not state.order.is_common:
            raise refusal(f"it does not tell what the other shards have read; {_SHARE_THE_ORDER}")
        order = theirs[name] if _has_remainder(saved) else replace(theirs[name], remainder=None)
        rest = Remainder(saved.epoch, order, saved.step * saved.batch_size, saves_last)
        resharded[name] = replace(orders[name], remainder=rest)
        if rest.size < epochs.shards.shard_count:
            problem = f"The epoch has {rest.size} samples left, so some shards repeat one."
            warnings.warn(problem, stacklevel=1)
    return resharded
