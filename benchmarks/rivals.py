"""The parts that set Feedline beside DALI and torchvision."""

from benchmarks.bench import GPU_BATCH_SIZE, NAMES, Bench
from benchmarks.probes.workload import Workload
from benchmarks.processes import peak_megabytes, probe, seconds_to_first_batch
from benchmarks.report import describe_files, print_table


def training(bench: Bench) -> None:
    """Speed and peak memory of the training recipe."""
    _compare(bench, "Training", bench.copies())


def validation(bench: Bench) -> None:
    """Speed and peak memory of the validation recipe."""
    _compare(bench, "Validation", bench.copies()._replace(recipe="validation"))


def large(bench: Bench) -> None:
    """The training recipe on 12-megapixel mosaics."""
    _compare(bench, "Training at 12 megapixels", bench.mosaics())


def gpu(bench: Bench) -> None:
    """The training recipe on a GPU, in batches of 256. It runs only when it is named."""
    work, pythons = bench.copies(GPU_BATCH_SIZE)._replace(device="gpu"), bench.interpreters
    speeds = bench.medians(
        lambda name: probe(pythons[name], "gpu_speed", work._replace(library=name)), pythons
    )
    rows = [
        [
            NAMES[name],
            f"{x['first']:,.0f}",
            f"{x['later']:,.0f}",
            f"{x['gpu']:.2f}" if "gpu" in x else "",
        ]
        for name, x in speeds.items()
    ]
    columns = ["Library", "First epoch", "Later epochs", "GPU milliseconds a batch"]
    print_table(f"Training on a GPU: images a second, {describe_files(work)}", columns, rows)


def first_batch(bench: Bench) -> None:
    """The time from starting Python to the first batch."""
    work, pythons = bench.copies(), bench.interpreters
    probe(pythons["feedline"], "first_batch", work)  # puts the kernels in the cache
    times = bench.medians(
        lambda name: seconds_to_first_batch(pythons[name], work._replace(library=name)), pythons
    )
    rows = [[NAMES[name], f"{each['seconds']:.2f}"] for name, each in times.items()]
    print_table("First batch of a new process, kernels cached", ["Library", "Seconds"], rows)


def _compare(bench: Bench, title: str, work: Workload) -> None:
    pythons = bench.interpreters
    speeds = bench.medians(
        lambda name: probe(pythons[name], "speed", work._replace(library=name)), pythons
    )
    rows = []
    for name, speed in speeds.items():
        cells = [f"{speed[period]:,.0f}" for period in ("first", "later")]
        leads = [f"{speeds['feedline'][period] / speed[period]:.2f}" for period in speed]
        peak = peak_megabytes(pythons[name], work._replace(library=name))
        rows.append([NAMES[name], *cells, " / ".join(leads), f"{peak:,.0f}"])
    columns = ["Library", "First epoch", "Later epochs", "Feedline's multiple", "Peak MB"]
    print_table(f"{title}: images a second, {describe_files(work)}", columns, rows)
