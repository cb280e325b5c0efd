"""A batch of a known dataset, made by one native loop that threads can share."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils import data

from feedline._ops.step import Section, Work, Workspace, for_each
from feedline._recipes import painter, painting, recipe
from feedline._recipes.painter import Impossible, Recipe, Stores
from feedline._recipes.recipe import Result
from feedline._storage.pool import BufferPool
from feedline._torch import sending
from feedline._torch.compiled import original
from feedline._torch.errors import Replacing
from feedline._torch.known_datasets import Arrays, Files, groups_of, leaves_of, source_of
from feedline._torch.translation import Run, Translation

_Result = TypeVar("_Result")

_LEAST_SHARE = 100_000  # values of a batch, for each thread that is woken for it
_PROBED_FILES = 16
# What a file that goes to Pillow costs: with the GIL held, and in all in PyTorch's loader.
_GIL_SECONDS, _LOADER_SECONDS, _SECONDS_A_BYTE = 3e-4, 3e-4, 2e-8


def run_inline(work: Work[_Result]) -> _Result:
    while True:
        try:
            section = next(work)
        except StopIteration as finished:
            return finished.value
        section.work(Workspace())


@dataclass
class Unnormalized:
    """A batch of bytes, which becomes floats where it arrives."""

    levels: torch.Tensor
    result: Result

    def pin_memory(self) -> "Unnormalized":
        return Unnormalized(self.levels.pin_memory(), self.result)

    def normalized(self, move: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        levels = move(self.levels)
        addends, factors = _terms(self.result, levels.device)
        return torch.addcmul(addends, levels, factors)


@functools.lru_cache(16)
def _terms(result: Result, device: torch.device) -> torch.Tensor:
    terms = [each[: result.channels] for each in (result.addends, result.factors)]
    return torch.tensor(terms, dtype=torch.float32, device=device)[..., None, None]


class Made(NamedTuple):
    dense: torch.Tensor | None
    others: dict[int, Any]
    """The images that are not in `dense`, by their slot."""
    labels: Any
    run: Run
    """That of the first sample, and of all in `dense`."""

    def images(self) -> Any:
        """As the default `collate_fn` gives them."""
        if self.others or self.dense is None:
            return data.default_collate([image for image, _ in self.samples()])
        result = self.run.value.result
        is_early = result.form == recipe.FLOATS and self.dense.dtype == torch.uint8
        dense = sending.sendable(self.dense)
        return Unnormalized(dense, result) if is_early else dense

    def samples(self) -> list[tuple[Any, Any]]:
        rows: Any = () if self.dense is None else self.dense.unbind()
        return [
            (self.others[slot] if slot in self.others else self.run.finished(rows[slot]), label)
            for slot, label in enumerate(self.labels)
        ]


class _Leaf(NamedTuple):
    source: Files | Arrays
    translation: Translation
    run: Run

    def recipe(self, as_bytes: bool = False) -> Recipe:
        return self.translation.recipe_for(self.source.channels, as_bytes)


class NativeBatches:
    def __init__(self, dataset: Any, stores: Stores) -> None:
        self._dataset, self.stores = dataset, stores
        self._translations: dict[int, Translation] = {}
        self._size = 0, 0  # of the last batch's first image, which the next will probably have
        self._pools: dict[int, BufferPool] = {}  # by process, as a fork may copy a held lock
        self._frozen: dict[int, _Leaf | str] = {}

    def frozen(self) -> "NativeBatches":
        """With the transforms as they are now, as worker processes would have copies of them."""
        other = copy.copy(self)
        other._frozen = {id(each): self._leaf(each) for each in leaves_of(self._dataset)}
        return other

    def __len__(self) -> int:
        return len(self._dataset)

    def _leaf(self, dataset: Any) -> _Leaf | str:
        if id(dataset) in self._frozen:
            return self._frozen[id(dataset)]
        source, name = source_of(dataset), dataset.__class__.__name__
        if isinstance(source, str):
            return f"{name} runs its own code, as {source}"
        transform, translation = original(dataset.transform), self._translations.get(id(dataset))
        if not (translation and translation.is_of(transform)):
            translation = self._translations[id(dataset)] = Translation(transform)
        run = translation.run_from(0, source.channels, False, False)
        if transform is None or (not run.reason and run.value.result.form == recipe.PIXELS):
            return f"{name} gives Pillow images"
        if run.reason:
            return f"{type(translation.steps[run.stop]).__name__} stays in Python"
        return _Leaf(source, translation, run)

    def obstacle(self, indices: Sequence[Any] | None = None) -> str | None:
        """Why the samples, or some of all, can't be made here."""
        if indices is None:
            datasets = leaves_of(self._dataset)
        elif not len(indices):
            return "the batch is empty"
        else:
            datasets = (x for x, _, _ in groups_of(self._dataset, indices, range(len(indices))))
        return next((x for x in map(self._leaf, datasets) if isinstance(x, str)), None)

    @property
    def has_python_labels(self) -> bool:
        return any(each.target_transform is not None for each in leaves_of(self._dataset))

    def most_useful_threads(self) -> float:
        """Files that Pillow must decode hold the GIL, which bounds what threads can give."""
        indices = np.linspace(0, len(self._dataset) - 1, _PROBED_FILES).astype(int).tolist()
        tasks, _, leaves, _ = described = self._describe(indices, np.zeros(len(indices)), False)
        painter.run_alone(tasks, self.stores)
        sizes = []
        for slot in np.flatnonzero(tasks["outcome"] == painting.DECLINED).tolist():
            (_, (index,), _), *_ = groups_of(self._dataset, [indices[slot]], [slot])
            path = leaves[slot].source.samples[index][0]
            sizes.append(os.path.getsize(path) if os.path.isfile(path) else 0)
        del described
        seconds = len(indices) * _LOADER_SECONDS + sum(sizes) * _SECONDS_A_BYTE
        return seconds / (len(sizes) * _GIL_SECONDS) if sizes else float("inf")

    def _describe(
        self, indices: Sequence[int], keys: np.ndarray, as_bytes: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Any]]:
        """The tasks, each one's label and leaf, and all that the tasks point to."""
        tasks, kept = np.zeros(len(indices), painting.TASK), []
        labels, leaves = np.empty((2, len(indices)), object)
        for dataset, own, slots in groups_of(self._dataset, indices, np.arange(len(indices))):
            leaf = self._leaf(dataset)
            if isinstance(leaf, str):
                raise RuntimeError(f"the dataset was changed in mid-epoch, and now {leaf}")
            found, pointed_to = leaf.source.describe(own, tasks, slots)
            if dataset.target_transform is not None:
                found = map(dataset.target_transform, found)
            labels[slots] = np.fromiter(found, object, len(own))
            leaves[slots] = np.fromiter([leaf], object, 1)
            tasks["recipe"][slots] = leaf.recipe(as_bytes).address
            kept.append((leaf, pointed_to))
        tasks["key"] = keys
        return tasks, labels, leaves, kept

    def make(
        self,
        indices: Sequence[int],
        keys: np.ndarray,
        replacing: Replacing | None = None,
        as_bytes: bool = False,
        is_sent: bool = False,
    ) -> Work[Made]:
        """With `as_bytes`, normalizing is left to the receiver if nothing comes after it."""
        tasks, labels, leaves, kept = self._describe(indices, keys, False)
        run, count = leaves[0].run, len(tasks)
        is_uniform = all(leaf.run.value == run.value for leaf, _ in kept)
        if as_bytes := as_bytes and is_uniform and not run.value.is_erased:
            for leaf, _ in kept:
                is_own = tasks["recipe"] == leaf.recipe().address
                tasks["recipe"][is_own] = leaf.recipe(True).address
        result, dense = leaves[0].recipe(as_bytes).result, None
        if is_uniform:
            dense = yield from self._make_dense(tasks, result, is_sent)
        others: dict[int, Any] = {}
        failures: dict[int, Exception] = {}

        def make_one(slot: int, _: Workspace) -> None:
            task = tasks[slot : slot + 1]
            try:
                made = self._make_one(indices[slot], task, leaves[slot], as_bytes, replacing)
            except Exception as error:
                failures[slot] = error
                return
            image, labels[slot] = made[0], made[1] if len(made) > 1 else labels[slot]
            if dense is not None and (image.shape, image.dtype) == (dense.shape[1:], dense.dtype):
                np.copyto(dense.numpy()[slot], image.numpy())
            else:
                others[slot] = image

        left = np.flatnonzero(tasks["outcome"] != painting.DONE).tolist()
        yield from for_each(left, make_one)
        if failures:
            raise failures.pop(min(failures))
        if 0 in others:
            self._size = tuple(others[0].shape[-2:])
        if others and as_bytes:  # only a dense batch is normalized on arrival
            return (yield from self.make(indices, keys, replacing, False, is_sent))
        return Made(dense if len(others) < count else None, others, tuple(labels), run)

    def _make_dense(self, tasks: np.ndarray, result: Result, is_sent: bool) -> Work[torch.Tensor]:
        if not self._size[0]:
            self._size = self._first_size(tasks)
        size, counter = self._size, np.zeros(1, np.int64)
        shape = (len(tasks), *result.shape(*size))
        dtype = torch.float32 if result.form == recipe.FLOATS else torch.uint8
        dense = sending.empty(shape, dtype) if is_sent else self._pooled(shape, result.dtype)
        step = dense.stride(0) * dense.element_size()
        tasks["target"] = dense.data_ptr() + step * np.arange(len(tasks))
        tasks["target_height"], tasks["target_width"] = size
        width = min(len(tasks), dense.numel() // _LEAST_SHARE + 1)
        is_from_files = tasks["source"][0] == painting.PATH
        yield (
            section := Section(
                lambda _: painter.run_tasks(counter, tasks, self.stores, True),
                len(tasks) if is_from_files else width,
            )
        )
        if is_from_files and painter.load_missing_codecs(tasks):
            counter[0] = 0
            yield section
        return dense

    def _first_size(self, tasks: np.ndarray) -> tuple[int, int]:
        """Zeros for a file that only Pillow can open. That batch then goes sample by sample."""
        first = tasks[:1].copy()
        painter.run_alone(first, self.stores)
        return first["target_height"].item(), first["target_width"].item()

    def _pooled(self, shape: Sequence[int], dtype: np.dtype[Any]) -> torch.Tensor:
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), BufferPool())
        pool.age()
        return torch.from_numpy(pool.empty(shape, dtype))

    def _make_one(
        self, index: int, task: np.ndarray, leaf: _Leaf, as_bytes: bool, replacing: Replacing | None
    ) -> tuple[Any, ...]:
        """A sample that the loop did not take, with its label if it is a stand-in."""
        label: tuple[Any, ...] = ()
        for attempt in itertools.count():
            (dataset, (own,), _), *_ = groups_of(self._dataset, [index], [0])
            chosen, key = leaf.recipe(as_bytes), task["key"].item()
            try:
                made = painter.finish(task, chosen.result, self.stores)
                if made is None and (image := leaf.source.open(own, self.stores.cache)):
                    made = painter.paint(image, chosen, key)
                return dataset[own] if made is None else (leaf.run.finished(made), *label)
            except Impossible:
                return dataset[own]  # which words the error
            except Exception as error:
                index = (replacing or Replacing()).stand_in(error, index, attempt)
            task, labels, (leaf,), _kept = self._describe([index], task["key"], as_bytes)
            label = (labels[0],)
        raise AssertionError
