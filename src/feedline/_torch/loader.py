"""`feedline.DataLoader`."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils import data

from feedline._data.machine import usable_cores
from feedline._ir.errors import BadSample
from feedline._torch import explaining, generators, position, views
from feedline._torch.epochs import Epoch, Progress, TorchLoader
from feedline._torch.errors import Replacing
from feedline._torch.fetching import Fetcher
from feedline._torch.native_batches import run_inline

_Sample = TypeVar("_Sample", covariant=True)


class DataLoader(TorchLoader[_Sample]):
    """PyTorch's loader, with its arguments and its order, which runs known transforms natively.

    `on_error="replace"` puts another sample in the place of a broken file, up to `max_bad_samples`
    of them. `device` delivers each batch's tensors there. `decoded_cache_limit` is the most bytes
    of decoded images to keep for later epochs.
    """

    # A subclass may never call `__init__`.
    on_error, max_bad_samples, device, decoded_cache_limit = "raise", 100, None, 0
    _progress: "Progress | None" = None

    def __init__(
        self,
        dataset: data.Dataset[_Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        on_error: str = "raise",
        max_bad_samples: int = 100,
        device: Any = None,
        decoded_cache_limit: int = 0,
        **kwargs: Any,
    ) -> None:
        if on_error not in ("raise", "replace"):
            raise ValueError(f"'on_error' must be 'raise' or 'replace', not {on_error!r}")
        if on_error == "replace" and isinstance(dataset, data.IterableDataset):
            raise ValueError("an iterable dataset has no other sample to replace a broken one with")
        counts = {"max_bad_samples": max_bad_samples, "decoded_cache_limit": decoded_cache_limit}
        for name, count in counts.items():
            if not isinstance(count, int) or count < 0:
                raise ValueError(f"{name!r} must be a count, not {count!r}")
        self.on_error, self.max_bad_samples = on_error, max_bad_samples
        self.decoded_cache_limit = decoded_cache_limit
        self.device = None if device is None else torch.device(device)  # type: ignore[assignment]
        given = batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory
        more = drop_last, timeout, worker_init_fn, multiprocessing_context, generator
        super().__init__(views.outer_view(dataset), *given, *more, **kwargs)
        if decoded_cache_limit:  # now, as a trainer may make a loader of its own from the dataset
            self._own().runner.open_stores(decoded_cache_limit)

    def __iter__(self) -> Any:
        if isinstance(self.dataset, data.IterDataPipe | data.MapDataPipe):
            return super().__iter__()  # PyTorch shards and seeds these itself
        return Epoch(self, self._own())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_progress": None}

    @property
    def bad_samples(self) -> list[BadSample]:
        """The files that were replaced so far, each with its `source` and `reason`."""
        return list(self._own().bad_samples.values())

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were taken."""
        own = self._own()
        if own.loaded is not None:
            return copy.deepcopy(own.loaded)
        is_inside = own.position is not None and not own.position.has_ended
        stored = own.position and own.position.stored()
        if stored and own.runs_in_caller:  # the training loop has drawn since the last batch
            now = generators.shared_states()
            for worker in stored["workers"].values():
                worker["generators"] = {name: now[name] for name in worker.get("generators", ())}
        return {
            "feedline_loader": position.VERSION,
            "seeds": dict(own.seeds),
            "length": self._length(),
            "worker_count": self.num_workers,
            "position": stored,
            "samplers": None if is_inside else position.sampler_states(self),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next loop goes on from that position."""
        if state_dict.get("feedline_loader") != position.VERSION:
            raise ValueError("this is not the state of a `feedline.DataLoader` of this release")
        if state_dict["samplers"] is None and state_dict["length"] != self._length():
            counts = f"{state_dict['length']} batches, but this loader has {self._length()}"
            raise ValueError(f"the state was saved inside an epoch of {counts}")
        own = self._own()
        own.loaded, own.seeds = copy.deepcopy(dict(state_dict)), dict(state_dict["seeds"])

    def explain(self) -> explaining.Explanation:
        """How the loader runs, which steps are native, why others are not, and what each costs."""
        self._own().runner.look_again()
        return explaining.explain(self._own().runner, *self._way())

    def sample(self, index: Any, epoch: int | None = None, visit: int = 0) -> Any:
        """What the dataset gave for an index in an epoch, by default the latest, before collating.

        Epochs count from 0. `visit` tells the times apart if the sampler repeats the index.
        """
        own = self._own()
        epoch = max(own.seeds, default=0) if epoch is None else epoch
        if epoch not in own.seeds:
            raise LookupError(f"the epoch {epoch} has not begun, so its draws are not decided")
        runner = own.runner
        if runner.native.obstacle() is None:
            visits = np.zeros(len(runner.dataset), np.int32)
            key = position.keys_for(own.seeds[epoch], [index] * (visit + 1), visits)[-1:]
            return run_inline(runner.native.make([index], key)).samples()[0]
        seen = (
            (before, task, task.indices[: place + 1])
            for number, task, before in own.history
            for place, each in enumerate(task.indices if number == epoch else ())
            if each == index
        )
        before, task, indices = next(itertools.islice(seen, visit, None), (None, None, [index]))
        replacing = Replacing(task.spares, task.seed) if task else Replacing()
        with generators.borrowed(before or {}):
            unused = generators.shared_states()
            *_, found = (Fetcher.sample(runner.in_use(), each, replacing) for each in indices)
            if before is None and generators.shared_states() != unused:
                kept = f"the last {position.HISTORY} batches"
                raise LookupError(f"the sample {index} of epoch {epoch} is not in {kept}")
        return found

    def _own(self) -> "Progress":
        if self._progress is None:
            self._progress = Progress(views.runner_of(self.dataset))
        return self._progress

    def _length(self) -> int | None:
        is_iterable = isinstance(self.dataset, data.IterableDataset)
        try:
            return None if is_iterable else len(self._index_sampler)  # type: ignore[arg-type]
        except TypeError:
            return None

    def _way(self) -> tuple[bool, int, int, str]:
        """Whether batches are native, on how many threads or processes, and why not on threads."""
        native, workers = self._own().runner.native, self.num_workers
        is_iterable = isinstance(self.dataset, data.IterableDataset)
        if reason := "the dataset is iterable" if is_iterable else native.obstacle():
            return False, 0, workers, reason
        if not workers:
            return True, 1, 0, ""
        threads = min(workers, usable_cores())
        if self.collate_fn not in (data.default_collate, data.default_convert):
            reason = "it has a `collate_fn`"
        elif self.worker_init_fn is not None and not _only_seeds(self.worker_init_fn):
            reason = "it has a `worker_init_fn`"
        elif native.has_python_labels:
            reason = "the dataset has a `target_transform`"
        elif threads > 1 and len(native) and threads > native.most_useful_threads():
            reason = "Pillow decodes many of its files, which holds the GIL"
        return (True, 0, workers, reason) if reason else (True, threads, 0, "")


def _only_seeds(set_up: Callable[[int], None]) -> bool:
    """Lightning's seeds each worker's generators, of which native draws use none."""
    function = set_up.func if isinstance(set_up, functools.partial) else set_up
    is_lightnings = getattr(function, "__module__", "").startswith("lightning")
    return is_lightnings and getattr(function, "__name__", "") == "pl_worker_init_function"
