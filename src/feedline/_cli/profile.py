"""`feedline profile`: the time in each step, whether the loader keeps up, and what to change."""

import os
import textwrap
import traceback
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from feedline import PipelineError
from feedline._cli.console import Arguments, Target, fail, load_pipeline, say
from feedline._cli.profile_measuring import Profile, StepTime, measure

_TOLERATED_WAIT = 0.05  # of a training step
_LARGE_SHARE = 0.3
_BUSY = 0.8
_BRIEF_BATCH = 0.005  # seconds; Python's fixed cost for a batch is a large part of this

_BATCH_SIZE = 32
_MOST_ROWS = 15
_WIDTH = 100
_MOST_SECONDS = 3600


def place_of(step: StepTime) -> str:
    return f"{os.path.basename(step.origin.file)}:{step.origin.line}" if step.origin.file else ""


def keeps_up(profile: Profile) -> bool:
    return profile.step_time is not None and profile.wait <= _TOLERATED_WAIT * profile.step_time


def verdict(profile: Profile) -> str:
    pace = f"{profile.batch_time * 1e3:,.1f} ms"
    if profile.step_time is None:
        return f"It can feed a trainer whose step takes {pace} or more. --step-time tries one."
    facts = (
        f"a trainer with steps of {profile.step_time * 1e3:,.1f} ms waited "
        f"{profile.wait * 1e3:,.1f} ms for each batch, "
        f"{profile.wait / (profile.wait + profile.step_time):.0%} of its time."
    )
    return f"It keeps up: {facts}" if keeps_up(profile) else f"It does not keep up: {facts}"


def advice(profile: Profile) -> list[str]:
    """Each item gives a measured fact, then the change that it calls for."""
    if keeps_up(profile):
        return []
    rules = (
        *(_python, _reading, _threads, _contention, _queue),
        *(_batch_size, _declined_files, _index, _gpu_kernels),
    )
    return [item for rule in rules for item in rule(profile)]


def caveats(profile: Profile) -> Iterator[str]:
    if 0 < profile.dataset_size < profile.samples / 2:
        yield (
            f"The {profile.dataset_size:,} samples were each read about "
            f"{profile.samples / profile.dataset_size:,.0f} times, so this is the speed of later "
            "epochs, with any local files in memory."
        )


def _heavy(profile: Profile, role: str) -> Iterator[tuple[StepTime, str]]:
    for step in profile.steps:
        if step.role == role and step.seconds > _LARGE_SHARE * profile.batch_time:
            yield (
                step,
                f"{step.name} at {place_of(step)} takes {step.seconds * 1e3:,.1f} ms a batch",
            )


def _python(profile: Profile) -> Iterator[str]:
    for _, fact in _heavy(profile, "source"):
        yield (
            f"{fact} on the trainer's own thread. Give it parallel=True, and set py_num_workers, "
            "or use a reader."
        )
    for _, fact in _heavy(profile, "parallel source"):
        count = profile.settings.py_num_workers
        change = "Raise py_num_workers" if count < profile.cores else "Make the source cheaper"
        yield f"{fact} with py_num_workers={count} on {profile.cores} cores. {change}."
    for _, fact in _heavy(profile, "function"):
        yield (
            f"{fact}, one call at a time under the GIL. Use built-in operators, or compile it "
            "with feedline.custom."
        )


def _reading(profile: Profile) -> Iterator[str]:
    total = sum(step.seconds for step in profile.steps)
    idle = profile.busy_cores < _BUSY * min(profile.settings.thread_count, profile.cores)
    for step, fact in _heavy(profile, "reader"):
        if step.seconds > _LARGE_SHARE * total and profile.batch_time > _BRIEF_BATCH:
            yield (
                f"{fact}, {step.seconds / total:.0%} of all the work. If the disk is slow, copy "
                "the data to a local one, pack small files in tar shards, or raise num_threads."
            )
    unexplained = total < _BUSY * profile.batch_time * min(profile.settings.thread_count, 2)
    for step in profile.steps:
        if step.role == "remote reader" and (idle or unexplained):
            yield (
                f"{step.name} at {place_of(step)} reads from URLs, and the steps fill only "
                f"{total * 1e3:,.1f} ms of a batch's {profile.batch_time * 1e3:,.1f}. Raise "
                "prefetch_queue_depth, run nearer the store, or keep a local copy."
            )


def _threads(profile: Profile) -> Iterator[str]:
    threads, cores, busy = profile.settings.thread_count, profile.cores, profile.busy_cores
    shared = sum(step.seconds for step in profile.steps if step.role in ("shared", "reader"))
    if threads < cores and shared > _BUSY * 0.75 * threads * profile.batch_time:
        yield f"num_threads={threads} leaves some of the {cores} cores idle. Raise it to {cores}."
    elif threads > cores and busy > _BUSY * cores:
        yield f"num_threads={threads} is more than the {cores} busy cores. Lower it to {cores}."
    elif busy > _BUSY * cores and profile.step_time and profile.batch_time > profile.step_time:
        yield (
            f"All {cores} cores are busy. This pace needs about "
            f"{busy * profile.batch_time / profile.step_time:,.1f}, or less work in the first "
            "steps of the table."
        )


def _contention(profile: Profile) -> Iterator[str]:
    working = sum(step.seconds for step in profile.steps if step.role == "shared")
    wanted = min(working / profile.batch_time, profile.cores)
    if not profile.gpu_seconds and wanted > 1.5 * max(profile.busy_cores, _LARGE_SHARE):
        yield (
            f"The steps had work for {wanted:.1f} cores, and got {profile.busy_cores:.1f}. Look "
            "for other programs on these cores, a CPU quota, or a Python thread that holds the GIL."
        )


def _queue(profile: Profile) -> Iterator[str]:
    depth = max(profile.settings.queue_sizes) if profile.settings.exec_async else 1
    on_trainer = sum(step.seconds for step in profile.steps if step.role == "source")
    if depth == 1:
        yield (
            "No batch is made while the trainer works. Set prefetch_queue_depth to 2 or more, "
            "with exec_async and exec_pipelined on."
        )
    elif profile.batch_time < (profile.step_time or 0) and on_trainer < profile.wait / 2:
        yield (
            f"A batch takes {profile.batch_time * 1e3:,.1f} ms on average, which is fast "
            f"enough, but some come late. Raise prefetch_queue_depth from {depth}."
        )


def _batch_size(profile: Profile) -> Iterator[str]:
    fixed = sum(step.seconds for step in profile.steps if step.role == "batch")
    if profile.batch_time < _BRIEF_BATCH and fixed > _LARGE_SHARE / 2 * profile.batch_time:
        yield (
            f"A batch of {profile.settings.batch_size} takes {profile.batch_time * 1e3:.2f} ms, "
            f"and {fixed * 1e3:.2f} ms of work is done once a batch. Raise batch_size."
        )


def _declined_files(profile: Profile) -> Iterator[str]:
    files = profile.files
    if files.declined > 0.05 * files.checked:
        example = f", such as {files.example!r}," if files.example else ""
        yield (
            f"{files.declined:,} of {files.checked:,} images{example} miss the fast path and are "
            "decoded whole. Usual JPEG, PNG and WebP files take it. If the dataset fits in memory, "
            "set decoded_cache_limit."
        )


def _index(profile: Profile) -> Iterator[str]:
    settings = profile.settings
    if profile.surveys <= _LARGE_SHARE * profile.samples:
        return
    fact = (
        f"{min(profile.surveys / profile.samples, 1):.0%} of the JPEG files were not in the index"
    )
    if settings.index_memory_limit - profile.index_bytes < max(settings.index_memory_limit / 10, 1):
        yield f"{fact}, which is at its limit. Raise index_memory_limit."
    else:
        keep = "" if settings.index_dir else " Set index_dir to keep the index across runs."
        yield f"{fact} yet, so this is the first epoch's speed, and later ones are faster.{keep}"


def _gpu_kernels(profile: Profile) -> Iterator[str]:
    total = sum(step.seconds for step in profile.steps)
    for step in profile.steps:
        if step.lacks_gpu_kernel and step.seconds > 0.05 * total:
            yield (
                f"{step.name} at {place_of(step)} has no GPU kernel, and takes "
                f"{step.seconds * 1e3:,.1f} ms a batch on the CPU. Put it before the GPU's steps, "
                "which saves two copies."
            )


def profile(
    target: Target,
    arg: Arguments = None,
    step_time: Annotated[
        float | None, typer.Option(help="The milliseconds that the trainer takes for a batch.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="Or the samples a second that it could take.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long each measurement runs.")] = 5.0,
) -> None:
    """Time each step, try whether the pipeline keeps up with a trainer, and say what to change."""
    if step_time is not None and rate is not None:
        fail("give --step-time or --rate, not both")
    for name, value, least, most in [
        ("--step-time", step_time, 0.001, 1e3 * _MOST_SECONDS),
        ("--rate", rate, 0.01, 1e9),
        ("--seconds", seconds, 0, _MOST_SECONDS),
    ]:
        if value is not None and not least <= value <= most:
            fail(f"{name} must be from {least} to {most:,.0f}")
    pipeline = load_pipeline(target, arg or [], _BATCH_SIZE)
    try:
        measured = measure(pipeline, seconds, step_time and step_time / 1e3, rate)
    except PipelineError as error:
        fail(str(error))
    except Exception:  # from the user's source
        fail(traceback.format_exc().rstrip())
    finally:
        pipeline.close()
    say("\n".join(report(measured)))


def report(profile: Profile) -> Iterator[str]:
    settings = profile.settings
    yield (
        f"{profile.samples / profile.seconds:,.0f} samples a second: {profile.batches:,} batches "
        f"of {settings.batch_size}, {profile.batch_time * 1e3:,.1f} ms each."
    )
    yield (
        f"Threads: {settings.thread_count}. Cores busy: {profile.busy_cores:.1f} of "
        f"{profile.cores}. Start-up: {profile.start_seconds:.1f} s."
        + (f" GPU: {profile.gpu_seconds * 1e3:,.1f} ms a batch." if profile.gpu_seconds else "")
    )
    yield from ("", *_table(profile), "")
    yield from (textwrap.fill(each, _WIDTH) for each in (verdict(profile), *caveats(profile)))
    if items := advice(profile):
        yield "\nWhat to change:"
        for item in items:
            yield textwrap.fill(
                item, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
            )
    elif not keeps_up(profile):
        yield "No setting stands out. Any gain is in the first steps of the table."


def _table(profile: Profile) -> Iterator[str]:
    """Steps that the passes made of one call are one row."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for step in profile.steps:
        totals[step.name, place_of(step)] += step.seconds
    rows = sorted(totals.items(), key=lambda row: -row[1])
    if rest := rows[_MOST_ROWS + 1 :] and rows[_MOST_ROWS:]:
        rows[_MOST_ROWS:] = [((f"{len(rest)} others", ""), sum(each for _, each in rest))]
    whole = sum(totals.values()) or 1
    width = max(len(place) for _, place in [*totals, ("", "Line")])
    yield f"ms a batch  Share  {'Line':{width}}  Step"
    for (name, place), seconds in rows:
        yield f"{seconds * 1e3:10,.2f}  {seconds / whole:5.0%}  {place:{width}}  {name}"
