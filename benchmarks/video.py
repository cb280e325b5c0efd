"""The part that reads random clips from videos, which it makes by panning over the photographs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.bench import NAMES, Bench
from benchmarks.probes.video import BATCH_SIZE, CLIP_FRAMES, SOAK_CLIPS
from benchmarks.probes.workload import CROP_SIDE
from benchmarks.processes import Figures
from benchmarks.report import print_table

_VIDEOS, _FRAMES, _RATE, _KEY_INTERVAL = 24, 128, 30, 60
_WIDTH, _HEIGHT, _BITS_A_SECOND = 640, 360, 800_000
_CODECS = {
    "VP9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
    "H.264": ("libx264", {"preset": "fast"}),
}
_TITLES = NAMES | {"av": "PyAV loop"}


def video(bench: Bench) -> None:
    """Random clips from VP9 beside DALI, and from H.264 beside a plain PyAV loop."""
    folders = {codec: _write_videos(bench, codec) for codec in _CODECS}
    cases = [("VP9", x) for x in ("feedline", "nvidia.dali") if x in bench.interpreters]
    cases += [("H.264", "feedline"), ("H.264", "av")]
    found = bench.medians(
        lambda case: _probe("speed", case[1], folders[case[0]], bench.threads, bench.steps), cases
    )
    rows = [
        [
            f"{codec}, {_TITLES[library]}",
            f"{figures['clips']:.1f}",
            f"{figures['cpu']:.1f}",
            f"{found[codec, 'feedline']['clips'] / figures['clips']:.2f}",
        ]
        for (codec, library), figures in found.items()
    ]
    title = (
        f"Video: random clips of {CLIP_FRAMES} frames at {CROP_SIDE} pixels, in batches of "
        f"{BATCH_SIZE}, from {_VIDEOS} videos of {_FRAMES} frames of {_WIDTH} x {_HEIGHT}, "
        f"aimed at {_BITS_A_SECOND // 1000} kbit/s, with a key frame in {_KEY_INTERVAL}"
    )
    print_table(title, ["Loader", "Clips a second", "CPU ms a clip", "Feedline's lead"], rows)

    soak = _probe("soak", folders["H.264"], bench.threads)
    marks = [key.removeprefix("files/") for key in soak if key.startswith("files/")]
    rows = [[x, f"{soak[f'files/{x}']:.0f}", f"{soak[f'memory/{x}']:.0f}"] for x in marks]
    columns = ["Clips read", "Open files", "Resident MB"]
    print_table(f"Video: one process over {SOAK_CLIPS:,} H.264 clips", columns, rows)


def _probe(*call: str | int) -> Figures:
    command = [sys.executable, "-m", "benchmarks.probes.video", json.dumps(call)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    return json.loads(printed.splitlines()[-1])


def _write_videos(bench: Bench, codec: str) -> str:
    """Encoding is slow, so a few videos go under several names."""
    folder = bench.scratch / f"videos-{codec}" / "class"
    folder.mkdir(parents=True)
    originals = min(len(bench.photographs), 4)
    for number in range(_VIDEOS):
        path = folder / f"{number}.mp4"
        if number < originals:
            _pan(bench.photographs[number * len(bench.photographs) // originals], path, codec)
        else:
            os.link(folder / f"{number % originals}.mp4", path)
    return str(folder.parent)


def _pan(photograph: Path, path: Path, codec: str) -> None:
    with Image.open(photograph) as image:
        scene = np.asarray(image.convert("RGB").resize((_WIDTH + 2 * _FRAMES, _HEIGHT + _FRAMES)))
    encoder, options = _CODECS[codec]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, _RATE, options, width=_WIDTH, height=_HEIGHT)
        stream.codec_context.gop_size, stream.bit_rate = _KEY_INTERVAL, _BITS_A_SECOND
        for number in range(_FRAMES):
            view = scene[number:, 2 * number :][:_HEIGHT, :_WIDTH].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, format="rgb24")))
        container.mux(stream.encode())
