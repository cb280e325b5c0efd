"""Each reader's order. Readers of parts of one sample, such as image and mask, share one."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._data.order import Order
from feedline._io import access
from feedline._ir.errors import PipelineError
from feedline._native.hashing import derive_key
from feedline._ops.base import citing
from feedline._ops.readers.reader import ORDER_ARGUMENTS, Reader

_ODD_SHARE = 5  # stems nearly all match if at most one in this many does not
_FILES_COMPARED = 16
_FILES_NAMED = 5
_WAY_OUT = "if the two are unrelated, give one `independent=True`"

_Keys = dict[tuple[str, int], int]
"""Each sample's index, by its file's stem and by how many samples of that stem sort before it."""


_Group = dict[Reader, np.ndarray | None]
"""For each reader, its sample for each of the first reader's, unless they have the same index."""


def orders_of(
    readers: Mapping[str, Reader], batch_size: int, known_to_all_ranks: bool
) -> dict[str, Order]:
    """With `known_to_all_ranks`, shards are shuffled by a seed that every rank has."""
    groups: list[_Group] = []
    for reader in readers.values():
        others = ((x, y) for x in groups for y in x if not (reader.independent or y.independent))
        if not any(_joins(reader, *each) for each in others):
            groups.append({reader: None})
    orders, seeds = dict[Reader, Order](), dict[int, int]()
    for group in groups:
        leader = _leader(group)
        with citing(leader.node):
            order = Order.of(leader, batch_size)
            if order.steps and any(each.steps for each in orders.values()):
                raise ValueError("another reader has a 'batch_sampler' too; give both the same")
        if known_to_all_ranks and not order.is_common:  # readers of one seed stay in step
            number = seeds.setdefault(leader.seed, len(seeds))
            seed = derive_key(leader.shuffle_after_epoch_seed, "common", number)
            order = replace(order, shard_seed=seed, is_common=True)
        for reader, partners in group.items():
            visit_seed = leader.seed if reader.draws else None
            orders[reader] = replace(order, partners=partners, visit_seed=visit_seed)
    return {name: orders[reader] for name, reader in readers.items()}


def _joins(reader: Reader, group: _Group, other: Reader) -> bool:
    """Add the reader to the group, if it is paired with that member."""
    partners = _by_stems(reader, other)
    if partners is None:
        shares_sampler = reader.sampler is not None and _equal(reader.sampler, other.sampler)
        shares_sampler |= reader.batch_sampler is other.batch_sampler is not None
        # Seeds that follow from the pipeline's all differ.
        if not shares_sampler and reader.seed != other.seed:
            return False
        if reader.sample_count != other.sample_count:
            cause = f"they share a {'sampler' if shares_sampler else 'seed'}"
            counts = f"{reader.sample_count} and {other.sample_count}"
            raise _refusal(reader, other, f"{cause}, but they have {counts} samples")
    if (theirs := group[other]) is not None:
        partners = theirs if partners is None else partners[theirs]
    group[reader] = partners
    return True


def _leader(group: _Group) -> Reader:
    """A copy of one reader with the whole group's order arguments. Partners then count from it."""
    givers: dict[str, Reader] = {}
    for reader in group:
        for name in filter(reader.given, ORDER_ARGUMENTS):
            giver = givers.setdefault(name, reader)
            if not _equal(getattr(giver, name), getattr(reader, name)):
                problem = f"they give parts of one sample, but {name!r} differs"
                raise _refusal(reader, giver, problem)
    # A sampler counts its own reader's samples, and a window its own reader's blocks.
    leader = givers.get("sampler") or givers.get("batch_sampler")
    leader = leader or max(group, key=lambda reader: getattr(reader, "window", None) is not None)
    if (leaders := group[leader]) is not None:
        firsts = np.argsort(leaders)
        group.update({x: firsts if y is None else y[firsts] for x, y in group.items()})
    leader = copy.copy(leader)
    for name, giver in givers.items():
        setattr(leader, name, getattr(giver, name))
    return leader


def _by_stems(reader: Reader, other: Reader) -> np.ndarray | None:
    """For each of the other's samples, the reader's of that stem, if all their files differ."""
    most = max(reader.sample_count, other.sample_count)
    least_matched = max(most - max(most // _ODD_SHARE, 1), min(most, 2))
    if min(reader.sample_count, other.sample_count) < least_matched:
        return None
    if reader.path_of(0) is None or other.path_of(0) is None:
        return None
    if reader.sample_count == other.sample_count:
        probes = [(x, x) for x in range(0, most, -(-most // _FILES_COMPARED))]
        if _same_files(reader, other, probes):  # one dataset twice, which needs no full listing
            return None
    ours, theirs = ([_path(x, index) for index in range(x.sample_count)] for x in (reader, other))
    for stems_of in (_stems_with_folders, _bare_stems):
        our_keys, their_keys = _keys(ours, stems_of), _keys(theirs, stems_of)
        pairs = [(our_keys[key], index) for key, index in their_keys.items() if key in our_keys]
        if len(pairs) >= least_matched:
            break
    else:
        return None
    if _same_files(reader, other, pairs[:: -(-len(pairs) // _FILES_COMPARED)]):
        return None
    if len(pairs) < most:
        odd = [ours[index] for key, index in our_keys.items() if key not in their_keys]
        odd += [theirs[index] for key, index in their_keys.items() if key not in our_keys]
        raise _refusal(reader, other, _odd_files(reader, other, odd))
    own, others = np.array(pairs, np.int64).T
    partners = np.empty(most, np.int64)
    partners[others] = own
    return partners


def _path(reader: Reader, index: int) -> str:
    return access.shown(reader.path_of(index) or "")


def _keys(paths: Sequence[str], stems_of: Callable[[Sequence[str]], list[str]]) -> _Keys:
    stems, seen, keys = stems_of(paths), Counter[str](), {}
    for index in sorted(range(len(paths)), key=paths.__getitem__):
        stem = stems[index]
        keys[stem, seen[stem]] = index
        seen[stem] += 1
    return keys


def _stems_with_folders(paths: Sequence[str]) -> list[str]:
    first, last = min(paths), max(paths)
    start = first.rfind("/") + 1
    while not last.startswith(first[:start]):  # up to the deepest folder that holds them all
        start = first.rfind("/", 0, start - 1) + 1
    return [os.path.splitext(path[start:])[0] for path in paths]


def _bare_stems(paths: Sequence[str]) -> list[str]:
    return [os.path.basename(stem) for stem in _stems_with_folders(paths)]


def _same_files(reader: Reader, other: Reader, pairs: Iterable[tuple[int, int]]) -> bool:
    real = os.path.realpath
    return all(real(_path(reader, x)) == real(_path(other, y)) for x, y in pairs)


def _equal(first: Any, second: Any) -> bool:
    """Lists of indices compare by value, as a serialized pipeline has a copy for each reader."""
    listed = (list, tuple, range, np.ndarray, int)
    if isinstance(first, listed) and isinstance(second, listed):
        return first is second or np.array_equal(first, second)
    return first is second


def _odd_files(reader: Reader, other: Reader, odd: Sequence[str]) -> str:
    names = ", ".join(map(repr, odd[:_FILES_NAMED]))
    more = f" and {len(odd) - _FILES_NAMED} more" if len(odd) > _FILES_NAMED else ""
    counts = f"{reader.sample_count} and {other.sample_count} samples"
    return (
        f"the names of their {counts} nearly all match, but there is no partner for {names}{more}"
    )


def _refusal(reader: Reader, other: Reader, problem: str) -> PipelineError:
    start = f"this reader is paired with {other.node.name!r}"
    return PipelineError(reader.node.origin.cite(f"{start}: {problem}; {_WAY_OUT}"))
