"""What a batch or a tensor shows in a notebook."""

from collections.abc import Iterable

import numpy as np

from feedline._display import figures

MOST_SAMPLES = 8


def samples_html(title: str, samples: Iterable[tuple[np.ndarray, str, str]], total: int) -> str:
    """Each sample is an array, its layout and its source. There are `total` in all."""
    shown = []
    for array, layout, source in samples:
        look = figures.look_of(array, layout)
        shown.append(figures.figure(look, figures.measures_of(array, look), source))
    title += f"; the first {len(shown)} are shown" if len(shown) < total else ""
    heading = f'<div style="margin-bottom:6px"><code>{figures.escaped(title)}</code></div>'
    return f"<div>{heading}{figures.row(shown)}</div>"
