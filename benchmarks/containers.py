"""The part that sets tars and TFRecords beside plain files."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.report import describe_files, print_table
from tests.container_files import example, tfrecord_bytes

_SOURCES = {"files": "Files", "tar": "Tar", "tfrecord": "TFRecord"}
_TURNS_A_ROUND = 3


def containers(bench: Bench) -> None:
    """The training recipe from a tar and from a TFRecord file, against plain files."""
    work = bench.copies()
    files = sorted(Path(work.folder).glob("*/*"))
    paths = {"files": work.folder} | {x: str(bench.scratch / x) for x in ("tar", "tfrecord")}
    _write_tar(files, paths["tar"])
    _write_tfrecord(files, paths["tfrecord"])
    call = json.dumps([work, paths, _TURNS_A_ROUND * bench.rounds])
    command = [sys.executable, "-m", "benchmarks.probes.containers", call]
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    rows = [
        [
            title,
            *(f"{found[f'{source}/{period}/cpu']:.3f}" for period in ("first", "later")),
            " / ".join(f"{found[f'{source}/{x}/cpu share']:.2f}" for x in ("first", "later")),
            " / ".join(f"{found[f'{source}/{x}/clock share']:.2f}" for x in ("first", "later")),
        ]
        for source, title in _SOURCES.items()
    ]
    columns = ["Source", "First epoch", "Later epochs", "Speed against files", "By the clock"]
    print_table(f"Containers: CPU milliseconds an image, {describe_files(work)}", columns, rows)


def _write_tar(files: list[Path], path: str) -> None:
    label = Path(path).with_name("label")
    label.write_bytes(b"0")
    with tarfile.open(path, "w", dereference=True) as archive:
        for number, file in enumerate(files):
            archive.add(file, f"{number}.jpg")
            archive.add(label, f"{number}.cls")


def _write_tfrecord(files: list[Path], path: str) -> None:
    with open(path, "wb") as records:
        for file in files:
            features = {"image/encoded": file.read_bytes(), "image/class/label": [0]}
            features |= {"image/filename": file.name.encode(), "image/object/bbox/xmin": [0.5]}
            records.write(tfrecord_bytes([example(features)]))
