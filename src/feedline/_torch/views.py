"""A dataset as Feedline runs it, with nothing changed in the user's own objects.

A view is an instance of a subclass that shares the original's `__dict__`, so either sees what the
other sets. The *inner* view gives compiled transforms for the attributes that are transforms. The
*outer* one is `loader.dataset`: it has the user's own attributes, and takes samples from the inner.
So a plain loader that a framework makes of it is fast too.
"""

import abc
import copy
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic

import torch
from torch.utils import data

from feedline._codecs.jpeg.index import DEFAULT_MEMORY_LIMIT
from feedline._codecs.native.cache import DecodedCache
from feedline._data.machine import job_name
from feedline._recipes.painter import NO_STORES, Stores
from feedline._storage.records import Store
from feedline._torch import lazy_images, sending, steps
from feedline._torch.compiled import Compiled
from feedline._torch.native_batches import NativeBatches, run_inline

_DEEPEST = 6

_by_class: Callable[[Any], Any] = functools.lru_cache(4096)


class _Plain:
    pass


class _View:
    """Its methods come before those of the user's class."""

    __slots__ = ()
    _feedline_original: Any

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        return cls.__bases__[-1](*arguments, **named)  # for `type(self)(...)`

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._feedline_original)

    def __del__(self) -> None:
        """The original closes what they share."""

    def __copy__(self) -> Any:
        return copy.copy(self._feedline_original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return outer_view, (self._feedline_original,)


class _Inner(_View):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name.startswith(("__", "_feedline")) or not _may_hold_transforms(type(value)):
            return value
        seen = super().__getattribute__("_feedline_state")
        known, items, faster = seen.get(name) or (None, None, None)
        if known is not value or (items is not None and items != value):
            faster = _faster(value)
            items = copy.copy(value) if faster is not value and _is_container(value) else None
            seen[name] = value, items, faster
        return faster

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = type(value) is Compiled and not value._opens_files
        super().__setattr__(name, value.__wrapped__ if is_ours else original(value))


class _Outer(_View):
    __slots__ = ()
    _feedline_state: "Runner"

    def __eq__(self, other: object) -> bool:
        return bool(self._feedline_original == original(other))

    def __hash__(self) -> int:
        return hash(self._feedline_original)


class _OuterMap(_Outer):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return self._feedline_state.in_use()[index]

    @property
    def __getitems__(self) -> Any:
        # A wrapper that passes unknown names on to us must not lose its own `__getitem__`.
        if sys._getframe(1).f_code.co_name == "__getattr__":
            return self._feedline_original.__getitems__
        return self._feedline_state.samples


class _OuterIterable(_Outer):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._feedline_state.in_use())


_indexes: "weakref.WeakValueDictionary[str | None, Store]" = weakref.WeakValueDictionary()
"""By job. Entries go by a file's bytes, so all loaders of a process can use one."""


class Runner:
    """What runs one dataset, and lasts from epoch to epoch."""

    def __init__(self, dataset: Any, stores: Stores | None = None) -> None:
        self.dataset, self._inner = dataset, _view(dataset, _Inner, {})
        self.native = NativeBatches(dataset, stores or NO_STORES)
        self._job: str | None = None
        if stores is None:
            self.open_stores(0)
        self.look_again()

    def open_stores(self, cache_limit: int) -> None:
        """The cache stays, unless a larger one is asked for or the process has joined a job."""
        job, cache, size = job_name(), self.native.stores.cache, 0
        if cache_limit > cache.limit or (cache.limit and job != self._job):
            with suppress(TypeError, NotImplementedError):
                size = len(self.dataset)
            cache = DecodedCache(max(cache_limit, cache.limit), job and f"{job}/loader/{size}")
        if (index := _indexes.get(job)) is None:
            index = _indexes[job] = Store(DEFAULT_MEMORY_LIMIT, job and f"{job}/index")
        self.native.stores, self._job = Stores(index, cache), job

    def look_again(self) -> None:
        self._holds_transforms = holds_transforms(self.dataset)

    def __reduce__(self) -> Any:
        return Runner, (self.dataset, self.native.stores)

    def in_use(self) -> Any:
        """The dataset to take samples from, in this process."""
        if data.get_worker_info():
            lazy_images.enable(self.native.stores)
            sending.keep_freed_memory()
        return self._inner if self._holds_transforms else self.dataset

    def samples(self, indices: Sequence[Any]) -> Any:
        """For a plain loader."""
        if self.native.obstacle(indices) is not None:
            return samples_of(self.in_use(), indices)
        keys = torch.empty(len(indices), dtype=torch.int64).random_().numpy()
        return run_inline(self.native.make(indices, keys)).samples()


def samples_of(dataset: Any, indices: Sequence[Any]) -> Any:
    at_once = getattr(dataset, "__getitems__", None)
    return at_once(indices) if at_once else [dataset[index] for index in indices]


def original(dataset: Any) -> Any:
    return dataset._feedline_original if issubclass(type(dataset), _View) else dataset


def runner_of(dataset: Any) -> Runner:
    return dataset._feedline_state if issubclass(type(dataset), _Outer) else Runner(dataset)


def outer_view(dataset: Any) -> Any:
    """Or the dataset itself, if that would gain nothing."""
    is_view = issubclass(type(dataset), _View)
    if is_view or not (holds_transforms(dataset) and _can_view(type(dataset))):
        return dataset
    kind = _OuterIterable if isinstance(dataset, data.IterableDataset) else _OuterMap
    return _view(dataset, kind, Runner(dataset))


def _view(holder: Any, kind: type, state: Any) -> Any:
    if not _can_view(type(holder)):
        return holder
    view: Any = object.__new__(_view_class(kind, type(holder)))
    for name, value in ("__dict__", vars(holder)), ("_feedline_original", holder):
        object.__setattr__(view, name, value)
    object.__setattr__(view, "_feedline_state", state)
    return view


@_by_class
def _view_class(kind: type, own: type) -> type:
    names = {name: getattr(own, name) for name in ("__module__", "__qualname__", "__doc__")}
    slots = {"__slots__": ("_feedline_original", "_feedline_state")}
    return type(own)(own.__name__, (kind, own), names | slots)  # type: ignore[misc]


@_by_class
def _can_view(kind: type) -> bool:
    """Whether all of an instance is in its `__dict__`, and nothing notices a new subclass."""
    watchers = [each for each in kind.__mro__ if "__init_subclass__" in vars(each)]
    is_plain = type(kind) in (type, abc.ABCMeta) and set(watchers) <= {object, Generic}
    has_dict = kind.__dictoffset__ == _Plain.__dictoffset__
    return is_plain and has_dict and kind.__basicsize__ == _Plain.__basicsize__


def _is_container(value: Any) -> bool:
    return type(value) in (list, tuple, dict)


@_by_class
def _may_hold_transforms(kind: type) -> bool:
    if kind in (list, tuple, dict) or issubclass(kind, data.Dataset):
        return True
    return bool(kind.__dictoffset__) and any("__call__" in vars(each) for each in kind.__mro__)


def _members(value: Any) -> Sequence[Any]:
    """Those that may be transforms or hold some. A list of other things is not gone through."""
    if not _may_hold_transforms(type(value)) or isinstance(value, type):
        return ()
    if not _is_container(value):
        return list(getattr(value, "__dict__", {}).values())
    members = value.values() if isinstance(value, dict) else value
    # A view gives a copy of a container, so one that also holds counts or settings is left alone.
    are_all = all(callable(each) or isinstance(each, data.Dataset | None) for each in members)
    return list(members) if are_all else ()


def transforms_in(value: Any, depth: int = _DEEPEST) -> Iterator[Callable[..., Any]]:
    """The known and the compiled ones among its attributes, and theirs."""
    value = original(value)
    if type(value) is Compiled or (_may_hold_transforms(type(value)) and steps.is_known(value)):
        yield value
    elif depth:
        for member in _members(value):
            yield from transforms_in(member, depth - 1)


def callables_in(dataset: Any, depth: int = _DEEPEST) -> Iterator[Callable[..., Any]]:
    """Any among its attributes, and among those of the datasets in it."""
    for member in _members(original(dataset)) if depth else ():
        yield from [member] if callable(member) else callables_in(member, depth - 1)


def holds_transforms(value: Any) -> bool:
    return next(transforms_in(value), None) is not None


def _faster(value: Any) -> Any:
    value = original(value)
    if type(value) is Compiled or not holds_transforms(value):
        return value
    if steps.is_known(value):  # code may also index a `Sequential`, or loop over it
        return value if isinstance(value, torch.nn.Sequential) else Compiled(value)
    if isinstance(value, dict):
        return {key: _faster(each) for key, each in value.items()}
    return type(value)(map(_faster, value)) if _is_container(value) else _view(value, _Inner, {})
