"""`feedline profile`: the time in each step, whether the loader keeps up, and what to change."""

import textwrap
import traceback
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from feedline import PipelineError
from feedline._cli.console import fail, say
from feedline._cli.profile_advice import advice, caveats, keeps_up, place_of, verdict
from feedline._cli.profile_measuring import Profile, measure
from feedline._cli.target import Arguments, Target, load_pipeline

_BATCH_SIZE = 32
_MOST_ROWS = 15
_WIDTH = 100
_MOST_SECONDS = 3600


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
    whole, width = (
        sum(totals.values()) or 1,
        max(len(place) for _, place in [*totals, ("", "Line")]),
    )
    yield f"ms a batch  Share  {'Line':{width}}  Step"
    for (name, place), seconds in rows:
        yield f"{seconds * 1e3:10,.2f}  {seconds / whole:5.0%}  {place:{width}}  {name}"
