"""One loop over a loader, and what the loader keeps from one to the next."""

import functools
import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from feedline._codecs.native import windows
from feedline._dali_alias.startup._feedline_finders import REPLACED_LOADER
from feedline._ir.errors import BadSample
from feedline._native.hashing import derive_key
from feedline._recipes import painting
from feedline._torch import fetching, generators, position, views
from feedline._torch.fetching import Fetched, Fetcher, Notes, Resumed, Task
from feedline._torch.native_batches import Unnormalized, run_inline
from feedline._torch.position import Position
from feedline._torch.threads import Prefetching, Threads, TimedOut, then
from feedline._torch.translation import Snapshot
from feedline.plugin.pytorch._iterators import copied_to_gpu

if TYPE_CHECKING:
    from torch.utils.data import DataLoader as TorchLoader
else:
    TorchLoader = vars(data).get(REPLACED_LOADER) or data.DataLoader


_SAMPLES_A_THREAD = 8  # in flight at least, so that small batches keep every thread busy


class _Tasks:
    """The sampler of the PyTorch loader that runs the worker processes."""

    latest: Iterator[Task | None] = iter(())

    def __iter__(self) -> Iterator[Task | None]:
        return self.latest


class Progress:
    """What a loader keeps from epoch to epoch."""

    def __init__(self, runner: views.Runner) -> None:
        self.runner = runner
        self.position: Position | None = None
        self.loaded: dict[str, Any] | None = None
        """A state that the next loop takes up."""
        self.seeds: dict[int, int] = {}
        self.history: deque[tuple[int, Task, generators.States]] = deque(maxlen=position.HISTORY)
        self.bad_samples: dict[str, BadSample] = {}
        self.runs_in_caller = False
        self.threads: Threads | None = None
        self.processes: tuple[TorchLoader[Any], Any, Snapshot] | None = None
        """Persistent ones, with the settings and the transforms that they have copies of."""

    def take_up(self, loader: Any) -> Position | None:
        """Load the state that is waiting, if any. Returns its position if that is in mid-epoch."""
        state, self.loaded = self.loaded, None
        if state is None:
            return None
        self.processes, is_inside = None, state["samplers"] is None
        self.position = state["position"] and Position.of(state["position"])
        if self.position and (count := state["worker_count"]) != loader.num_workers:
            if isinstance(loader.dataset, data.IterableDataset) and is_inside:
                raise ValueError(f"an iterable dataset must resume with its {count} workers")
            self.position.workers, self.position.last = {}, (-1, self.position.last[1])
        if not is_inside:
            position.restore_samplers(loader, state["samplers"], False)
        return self.position if is_inside else None

    def next_position(self, loader: Any, is_loaded: bool) -> tuple[Position, Iterator[Any]]:
        """With the sampler's iterator. The generators are used in the order that PyTorch has."""
        last = self.position
        own = Position(last.epoch + 1 if last else 0, 0, b"")
        if last and loader.persistent_workers:
            order, own.seed = own.order(loader), derive_key(last.seed)
            own.seeding = generators.state_of(torch.Generator().manual_seed(own.seed))
            own.workers = last.lasting_states(["generators", "dataset"])
        else:
            order = iter(loader._index_sampler) if loader.num_workers else own.order(loader)
            own.seeding = generators.state_of(loader.generator or torch.default_generator)
            own.seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
            order = own.order(loader) if loader.num_workers else order
            if last and is_loaded and not loader.num_workers:
                own.workers = last.lasting_states(["dataset"])
        self.position, self.seeds[own.epoch] = own, own.seed
        return own, order


class Epoch:
    """One loop over a loader."""

    def __init__(self, loader: Any, progress: Progress) -> None:
        self._loader, self._progress, is_loaded = loader, progress, progress.loaded is not None
        progress.runner.look_again()
        progress.runner.open_stores(loader.decoded_cache_limit)
        if inside := progress.take_up(loader):
            self._position, self._order = inside, inside.order(loader)
        else:
            self._position, self._order = progress.next_position(loader, is_loaded)
        self._resumed = Resumed(dict(self._position.workers), self._position.last[0])
        self._move = _mover(loader.device)
        wants_pinned = loader.pin_memory or getattr(loader.device, "type", "") == "cuda"
        self._pins = wants_pinned and torch.cuda.is_available()
        if loader.pin_memory and not self._pins:
            warnings.warn("'pin_memory' is set, but there is no CUDA device", stacklevel=3)
        # As in PyTorch, the sampler is asked at once if there are workers.
        self._batches = self._begin() if loader.num_workers else None

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        self._batches = self._begin() if self._batches is None else self._batches
        notes = None
        while not (notes and notes.has_batch):
            try:
                batch, notes = next(self._batches)
            except StopIteration:
                self._position.has_ended = True
                self._warn_of_an_unused_cache()
                raise
            except Exception as error:
                if not isinstance(error, TimedOut):
                    self._position.count(None)
                raise
            if notes:
                self._position.note(notes)
        self._note(notes)
        return batch if self._move is None else pytree.tree_map(self._move, batch)

    def _warn_of_an_unused_cache(self) -> None:
        cache = self._progress.runner.native.stores.cache
        if self._loader.decoded_cache_limit and not cache.counts().records:
            problem = "'decoded_cache_limit' is set, but no image was kept. It serves folders of"
            warnings.warn(f"{problem} images, and JPEG files that workers open", stacklevel=3)

    def _note(self, notes: Notes) -> None:
        loader, progress = self._loader, self._progress
        self._position.count(notes)
        if notes.before and notes.task:
            indices = notes.task.indices if loader._auto_collation else [notes.task.indices]
            task = notes.task._replace(indices=indices)
            progress.history.append((self._position.epoch, task, notes.before))
        for bad in notes.bad_samples:
            progress.bad_samples.setdefault(bad.source, bad)
            if len(progress.bad_samples) > loader.max_bad_samples:
                raise OSError(
                    f"{bad.source}: {bad.reason}. That is past the 'max_bad_samples' of "
                    f"{loader.max_bad_samples}; `loader.bad_samples` lists them"
                )

    def _begin(self) -> Iterator[Fetched]:
        loader, runner = self._loader, self._progress.runner
        is_native, threads, processes, _ = loader._way()
        size = (loader.batch_size or 1) if loader._auto_collation else None
        settings = fetching.Settings(loader.collate_fn, size, loader.drop_last, bool(self._move))
        native = runner.native.frozen() if threads and loader.num_workers else None
        fetcher, tasks = Fetcher(runner, native, settings), None
        self._progress.runs_in_caller = not (threads or processes)
        if not isinstance(loader.dataset, data.IterableDataset):
            count = len(runner.native) if is_native else None
            tasks = self._position.tasks(loader, self._order, count)
        if processes:
            return self._in_processes(fetcher, tasks, (settings, processes, loader.worker_init_fn))
        resumed = self._resumed.apply(0, runner.dataset)
        gpu = torch.cuda.current_device() if self._pins else None
        finish = functools.partial(_pinned, getattr(loader.device, "index", None) or gpu)
        if tasks is None:
            return map(finish, fetching.Stream(fetcher, resumed))
        work = (then(fetcher.work(task), finish) for task in tasks)
        return self._on_threads(work, threads, size or 1) if threads else map(run_inline, work)

    def _on_threads(self, work: Iterator[Any], count: int, size: int) -> Iterator[Fetched]:
        loader, progress = self._loader, self._progress
        threads = progress.threads
        if threads is None or threads.count != count or threads.workers.forked:
            threads = progress.threads = Threads(count)
        depth = loader.prefetch_factor or 2
        depth = max(depth, min(depth * count, _SAMPLES_A_THREAD * count // size))
        return Prefetching(threads, work, depth, loader.timeout)

    def _in_processes(
        self, fetcher: Fetcher, tasks: Iterator[Task] | None, settings: Any
    ) -> Iterator[Fetched]:
        loader, progress = self._loader, self._progress
        callables = list(views.callables_in(progress.runner.dataset))
        settings = settings, list(map(id, callables))
        kept = progress.processes
        if not (kept and kept[1] == settings and kept[2].holds):
            inner = self._new_processes(fetcher, tasks is None)
            kept = inner, settings, Snapshot(*callables, known_only=False)
            progress.processes = kept if loader.persistent_workers else None
        if tasks is not None:  # a worker that had the last batch must not get the next
            turns = (self._resumed.last_worker + 1) % loader.num_workers
            kept[0].sampler.latest = itertools.chain([None] * turns, tasks)  # type: ignore[attr-defined]
        return iter(kept[0])

    def _new_processes(self, fetcher: Fetcher, is_iterable: bool) -> TorchLoader[Any]:
        loader = self._loader
        for each in (painting.make_samples, painting.preview):
            each.load()  # once, and not in every worker
        windows.load_codecs(np.array([windows.JPEG]))
        kind = fetching.IterableInWorkers if is_iterable else fetching.InWorkers
        dataset: Any = kind(fetcher, self._resumed, loader.worker_init_fn)
        names = "num_workers", "timeout", "multiprocessing_context", "prefetch_factor", "in_order"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user's own loader has given them
            return TorchLoader(
                dataset,
                batch_size=None,
                sampler=None if is_iterable else _Tasks(),
                collate_fn=fetching.as_it_is,
                pin_memory=self._pins,
                worker_init_fn=dataset.start,
                generator=generators.restore(torch.Generator(), self._position.seeding),
                persistent_workers=loader.persistent_workers,
                **{name: getattr(loader, name) for name in names if hasattr(loader, name)},
            )


def _pinned(gpu: int | None, fetched: Fetched) -> Fetched:
    if gpu is None:
        return fetched
    with torch.cuda.device(gpu):  # or this thread would open a context on the first GPU
        return pinned(fetched[0]), fetched[1]


def _mover(device: torch.device | None) -> Callable[[Any], Any] | None:
    if device is None:
        return None

    def send(tensor: torch.Tensor) -> torch.Tensor:
        is_upload = device.type == "cuda" and tensor.is_cpu
        return copied_to_gpu(device.index, tensor) if is_upload else tensor.to(device)

    def move(leaf: Any) -> Any:
        if isinstance(leaf, Unnormalized):
            return leaf.normalized(send)
        return send(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return move
