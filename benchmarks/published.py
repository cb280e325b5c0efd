"""The training recipe from Parquet and from remote tars, beside files and Hugging Face's reader.

Each source runs in a process of its own, and they take turns. The web server is another process on
the same cores, and adds 50 ms to each request.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_BATCH_SIZE, _ROWS_A_GROUP, _SAMPLES_A_SHARD, _LATER_EPOCHS = 64, 100, 1000, 2
_DELAY = 0.05  # seconds
_MEAN, _STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_BASES = {"parquet": "files", "datasets": "files", "tars": "files", "remote tars": "tars"}


def _write(photographs: list[Path], root: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks.datasets import write_copies
    from feedline._datasets.tar_samples import format_index

    (root / "files" / "class").mkdir(parents=True)
    write_copies(photographs, root / "files" / "class", count)
    files = sorted((root / "files" / "class").iterdir())
    random.Random(1).shuffle(files)  # or a row group would hold copies of one photograph
    (label := root / "label").write_bytes(b"0")
    for first in range(0, count, _SAMPLES_A_SHARD):
        own, stem = files[first : first + _SAMPLES_A_SHARD], root / f"{first:08}"
        images = [{"bytes": file.read_bytes(), "path": file.name} for file in own]
        table = pa.table({"image": images, "label": [0] * len(own)})
        pq.write_table(table, f"{stem}.parquet", row_group_size=_ROWS_A_GROUP)
        with tarfile.open(f"{stem}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for file in own:
                archive.add(file, file.name)
                archive.add(label, f"{file.stem}.cls")
        Path(f"{stem}.idx").write_bytes(format_index(f"{stem}.tar")[0])
    os.sync()


def _serve(root: Path, port: Any, sent: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(_DELAY)
            with open(root / Path(self.path).name, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
                count = min(last + 1, size) - first
                self.send_response_only(206)
                self.send_header("Content-Range", f"bytes {first}-{first + count - 1}/{size}")
                self.send_header("Content-Length", str(count))
                self.end_headers()
                with sent.get_lock():
                    sent.value += count
                self.connection.sendfile(file, first, count)

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer.handle_error = lambda *_: None  # a client that has finished hangs up
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    port.put(server.server_port)
    server.serve_forever()


def _feedline(source: str, root: Path, url: str, threads: int) -> Callable[[], Iterable[Any]]:
    from feedline import fn, pipeline_def

    @pipeline_def(batch_size=_BATCH_SIZE, num_threads=threads, seed=1)
    def training() -> Any:
        order: Any = {"random_shuffle": True, "name": "reader"}
        if source == "files":
            files, labels = fn.readers.file(file_root=root / source, **order)
        elif source == "parquet":
            files, labels = fn.readers.parquet(paths=f"{root}/*.parquet", **order).values()
        else:
            home = root if source == "tars" else url
            paths = [f"{home}/{tar.name}" for tar in sorted(root.glob("*.tar"))]
            files, labels = fn.readers.webdataset(
                paths=paths, index_paths=f"{root}/*.idx", ext=["jpg", "cls"], parse=True, **order
            )
        images = fn.resize(fn.decoders.image_random_crop(files), size=[224, 224])
        scale = {"mean": [255 * x for x in _MEAN], "std": [255 * x for x in _STD]}
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **scale), labels

    pipeline = training()
    steps = pipeline.epoch_size("reader") // _BATCH_SIZE
    return lambda: (pipeline.run()[0] for _ in range(steps))


def _hugging_face(root: Path, threads: int) -> Callable[[], Iterable[Any]]:
    """Its conversion to Arrow is not timed."""
    import datasets
    import torch
    from torchvision import transforms

    steps = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    transform = transforms.Compose(
        [*steps, transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)]
    )
    files, cache = list(map(str, sorted(root.glob("*.parquet")))), str(root / "arrow")
    dataset = datasets.Dataset.from_parquet(files, cache_dir=cache)
    dataset = dataset.cast_column("image", datasets.Image("RGB"))
    dataset.set_transform(lambda rows: {**rows, "image": list(map(transform, rows["image"]))})
    # An epoch would take long, and its speed is even.
    some = torch.utils.data.RandomSampler(dataset, num_samples=20 * _BATCH_SIZE)
    loader = torch.utils.data.DataLoader(
        dataset, _BATCH_SIZE, sampler=some, num_workers=threads, persistent_workers=True
    )
    return lambda: (batch["image"] for batch in loader)


def _measure(source: str, root: Path, url: str, threads: int) -> None:
    is_theirs = source == "datasets"
    epoch = _hugging_face(root, threads) if is_theirs else _feedline(source, root, url, threads)
    speeds = []
    for count in (1, _LATER_EPOCHS):
        began = time.perf_counter()
        images = sum(len(batch) for _ in range(count) for batch in epoch())
        speeds.append(images / (time.perf_counter() - began))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps([*speeds, int(peak) / 1024]))


def _compare(given: argparse.Namespace, root: Path) -> None:
    from benchmarks.report import print_table

    port, sent = multiprocessing.Queue(), multiprocessing.Value("q", 0)
    multiprocessing.Process(target=_serve, args=(root, port, sent), daemon=True).start()
    url, pythons = f"http://127.0.0.1:{port.get()}", {"datasets": given.torchvision}
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
    rounds: dict[str, list[Any]] = {x: [] for x in ("files", *_BASES) if pythons.get(x, True)}
    for _ in range(given.rounds):
        for source, found in rounds.items():
            call = json.dumps([source, str(root), url, given.threads])
            command = [pythons.get(source, sys.executable), "-m", __spec__.name, call]
            found.append(json.loads(subprocess.check_output(command, env=os.environ | offline)))
    medians = {x: list(map(statistics.median, zip(*y, strict=True))) for x, y in rounds.items()}
    rows = []
    for source, (first, later, peak) in medians.items():
        base = medians[name := _BASES.get(source, source)]
        share = f"{first / base[0]:.2f} / {later / base[1]:.2f} of {name}"
        rows.append([source, f"{first:,.0f}", f"{later:,.0f}", share, f"{peak:,.0f}"])
    titles = ["Source", "First epoch", "Later epochs", "Share", "Peak MB"]
    print_table(f"Images a second, {given.samples:,} samples", titles, rows)
    stored = sum(tar.stat().st_size for tar in root.glob("*.tar"))
    fetched = sent.value / given.rounds / (1 + _LATER_EPOCHS) / stored
    print(f"An epoch fetches {fetched:.2f} times the tars' {stored / 1e9:.1f} GB.")


def main() -> None:
    if sys.argv[1:2] and sys.argv[1].startswith("["):
        source, root, url, threads = json.loads(sys.argv[1])
        return _measure(source, Path(root), url, threads)
    from benchmarks.datasets import find_photographs

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photographs at any depth")
    parser.add_argument("--torchvision", metavar="PYTHON", help="one that has it, and `datasets`")
    parser.add_argument("--samples", type=int, default=16_000, help="more than a window holds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        _write(find_photographs(given.folder), Path(root), given.samples)
        _compare(given, Path(root))


if __name__ == "__main__":
    main()
