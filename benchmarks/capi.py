"""The part that sets the C example beside Python."""

import subprocess
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.probes.pipelines import build_pipeline
from benchmarks.processes import Figures
from benchmarks.report import describe_files, print_table

_EXAMPLE = Path(__file__).parents[1] / "examples" / "serve.c"
_TIMED_EPOCHS = 10
# What the example does, with the same arguments.
_IN_PYTHON = """
import sys, time, feedline
pipeline = feedline.Pipeline.deserialize(filename=sys.argv[1])
for _ in range(int(sys.argv[2]) + 4):
    pipeline.run()
began = time.perf_counter()
samples = sum(len(pipeline.run()[0]) for _ in range(int(sys.argv[3])))
print(samples / (time.perf_counter() - began))
"""


def capi(bench: Bench) -> None:
    """One serialized training recipe, run from C and from Python. It needs a C compiler."""
    from feedline._capi import library

    work, folder = bench.copies(), library.built(bench.scratch / "capi")
    stored, program = bench.scratch / "training.json", bench.scratch / "serve"
    with build_pipeline(work) as pipeline:
        pipeline.serialize(filename=stored)
    flags = [*library.compiler_flags(folder), *library.linker_flags(folder)]
    subprocess.run(["cc", "-O2", _EXAMPLE, *flags, "-o", program], check=True)
    commands = {"Python": [sys.executable, "-c", _IN_PYTHON], "C": [str(program)]}

    def measure(language: str) -> Figures:
        arguments = [str(stored), str(work.steps), str(_TIMED_EPOCHS * work.steps)]
        printed = subprocess.check_output([*commands[language], *arguments], text=True)
        return {"speed": float(printed.splitlines()[-1].split()[0])}

    speeds = {name: x["speed"] for name, x in bench.medians(measure, commands).items()}
    rows = [[name, f"{x:,.0f}", f"{x / speeds['Python']:.0%}"] for name, x in speeds.items()]
    title = f"Training from C: images a second, {describe_files(work)}"
    print_table(title, ["Caller", "Later epochs", "Of Python's speed"], rows)
