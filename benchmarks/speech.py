"""The part that takes FLAC files to log-mel features."""

import json
import subprocess
from pathlib import Path

from benchmarks.bench import BATCH_SIZE, NAMES, Bench
from benchmarks.processes import Figures
from benchmarks.report import print_table

_GENERATED = 16
_GENERATED_SAMPLES = 160_000


def speech(bench: Bench) -> None:
    """The speech front end: read, decode FLAC, pre-emphasis, spectrogram, mel and decibels."""
    folder = bench.recordings or _generate(bench.scratch / "speech")
    files = sorted(str(path.absolute()) for path in folder.rglob("*.flac"))
    if not files:
        raise SystemExit(f"no FLAC files in {folder}")
    listing = bench.scratch / "speech.json"
    listing.write_text(json.dumps(files))

    def measure(case: tuple[str, int]) -> Figures:
        call = json.dumps([*case, str(listing), BATCH_SIZE, bench.steps])
        command = [bench.interpreters[case[0]], "-m", "benchmarks.probes.speech", call]
        printed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
        return json.loads(printed.splitlines()[-1])

    libraries = [each for each in ("feedline", "nvidia.dali") if each in bench.interpreters]
    cases = [(each, threads) for threads in sorted({1, bench.threads}) for each in libraries]
    found = bench.medians(measure, cases)
    rows = [
        [
            NAMES[library],
            str(threads),
            f"{figures['speed']:,.0f}",
            f"{figures['cpu']:.2f}",
            f"{found['feedline', threads]['speed'] / figures['speed']:.2f}",
        ]
        for (library, threads), figures in found.items()
    ]
    columns = ["Library", "Threads", "Recordings a second", "CPU ms each", "Feedline's speed-up"]
    kilobytes = sum(Path(each).stat().st_size for each in files) / len(files) / 1000
    kind = "FLAC files" if bench.recordings else "generated FLAC files"
    print_table(f"Speech: {len(files):,} {kind} of {kilobytes:,.0f} KB to log-mel", columns, rows)


def _generate(folder: Path) -> Path:
    from tests.audio_files import audio_bytes, voice  # it needs the extra "audio"

    folder.mkdir(exist_ok=True)
    for number in range(_GENERATED):
        (folder / f"{number}.flac").write_bytes(audio_bytes(voice(_GENERATED_SAMPLES, seed=number)))
    return folder
