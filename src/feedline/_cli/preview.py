"""`feedline preview`: a page that shows a few samples after each step."""

import enum
import os
from typing import Annotated

import typer

from feedline._cli.console import fail, say
from feedline._cli.target import Arguments, Target, load_pipeline
from feedline._formats import access

_MOST_SAMPLES = 32


class BoxForm(str, enum.Enum):
    ltrb = "ltrb"
    xywh = "xywh"


def preview(
    target: Target,
    arg: Arguments = None,
    output: Annotated[str, typer.Option(help="The page to write.")] = "preview.html",
    samples: Annotated[int, typer.Option(min=1, max=_MOST_SAMPLES, help="How many to show.")] = 4,
    boxes: Annotated[
        BoxForm | None,
        typer.Option(help="The form of boxes, where no operator says.", show_default="guessed"),
    ] = None,
) -> None:
    """Write a page that shows a few samples of the first batch after each step."""
    from feedline._cli.preview_capture import capture_first_batch
    from feedline._cli.preview_page import OPENING, page_of, written_steps

    # The user's file may change the current folder.
    path = output if access.is_remote(output) else os.path.abspath(output)
    _check_output(path, OPENING.encode())
    pipeline = load_pipeline(target, arg or [], batch_size=samples)
    try:
        capture = capture_first_batch(pipeline, samples)
    finally:
        pipeline.close()
    page = page_of(capture, target, samples, boxes.value if boxes else None)
    _check_output(path, OPENING.encode())
    try:
        with access.writing_atomically(path) as file:
            file.write(page.encode())
    except OSError as error:
        fail(f"{access.shown(output)}: {error.strerror or error}")
    say(f"Steps: {len(written_steps(capture))}. Page: {access.shown(output)}")
    if capture.errors:
        fail("\n".join(capture.errors.values()))


def _check_output(path: str, opening: bytes) -> None:
    """A slip in the option must cost no file."""
    name = access.shown(path)
    try:
        if access.read_range(path, 0, len(opening)) != opening:
            fail(f"{name} exists and is no preview; move it, or choose another --output")
    except FileNotFoundError:
        pass
    except (OSError, ImportError) as error:
        fail(f"{name}: {getattr(error, 'strerror', None) or error}")
