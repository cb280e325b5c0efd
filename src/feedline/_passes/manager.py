"""The order of the passes, and the check after each."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, InvalidGraph, verify
from feedline._passes import analysis
from feedline._passes.fusing import (
    fuse_clip_path,
    fuse_clip_path_on_cpu,
    fuse_mel_spectrograms,
    fuse_steps,
    fuse_steps_by_device,
    group_tables,
    merge_color_stages,
)
from feedline._passes.placement import HasKernel, insert_copies, order_stages, place_on_devices
from feedline._passes.simplifying import (
    compose_plans,
    fold_constants,
    forward_shapes,
    lower_to_primitives,
    merge_equal_nodes,
    plan_cropped_warps,
    push_down_regions,
    remove_dead_nodes,
)

Pass = Callable[[Graph], Graph]

# A pass leaves behind the nodes it replaces. Those that count readers need them gone first.
OPTIMIZATIONS: tuple[Pass, ...] = (
    lower_to_primitives,
    forward_shapes,
    fold_constants,
    merge_equal_nodes,
    remove_dead_nodes,
    compose_plans,
    merge_color_stages,
    fuse_mel_spectrograms,
    remove_dead_nodes,
    push_down_regions,
)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Graphs hold no cycles, and collecting while they pile up costs more than linear time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def analyse(graph: Graph, seed: int) -> Graph:
    """The user's graph, checked, with its seeds and types."""
    try:
        verify(graph)
    except InvalidGraph as error:
        raise PipelineError(str(error)) from None
    return analysis.keep_class_indices(analysis.infer_types(analysis.assign_seeds(graph, seed)))


@_collector_paused()
def transform(
    graph: Graph, optimize: bool, has_kernel: HasKernel | None = None, claims: Sequence[Pass] = ()
) -> Graph:
    """An analysed graph, made ready for a backend. With `has_kernel`, that one uses a GPU.

    `claims` are the backend's own passes, which see the primitives before any are fused.
    """
    graph = analysis.absorb_blended_readers(analysis.orient_annotations(graph))
    graph = analysis.narrow_generators(analysis.split_video_sources(graph))
    if has_kernel is None:
        passes = [*(OPTIMIZATIONS if optimize else [lower_to_primitives] if claims else [])]
        if optimize and not claims:
            place = passes.index(compose_plans)
            passes[place:place] = [plan_cropped_warps]
        passes += [remove_dead_nodes, *claims, remove_dead_nodes] if claims else []
        passes += [fuse_clip_path, fuse_steps, remove_dead_nodes, group_tables] if optimize else []
        return run_passes(graph, [*passes, insert_copies, analysis.give_readers_indices])
    graph = run_passes(graph, OPTIMIZATIONS if optimize else [lower_to_primitives])
    graph = place_on_devices(remove_dead_nodes(graph), has_kernel)
    passes = [fuse_clip_path_on_cpu, fuse_steps_by_device, remove_dead_nodes] if optimize else []
    return run_passes(graph, [*passes, insert_copies, order_stages, analysis.give_readers_indices])


def run_passes(graph: Graph, passes: Iterable[Pass]) -> Graph:
    for each in passes:
        before, graph = graph, each(graph)
        try:
            if graph is not before:
                verify(graph, before)
        except InvalidGraph as error:
            raise PipelineError(f"the pass {each.__name__} broke the graph: {error}") from None
    return graph
