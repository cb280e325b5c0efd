"""Builds the reader that standard input describes, and prints what that cost."""

import importlib
import json
import re
import sys
import time
from pathlib import Path

from feedline import Pipeline, fn, tfrecord


def main() -> None:
    name, arguments = json.load(sys.stdin)
    if name == "tfrecord":
        arguments["features"] = {"image": tfrecord.FixedLenFeature((), tfrecord.string, "")}
    if name == "video":
        importlib.import_module("av")
    pipeline = Pipeline(batch_size=1, num_threads=1, seed=1)
    with pipeline:
        outputs = getattr(fn.readers, name)(**arguments)
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        pipeline.set_outputs(*(outputs if isinstance(outputs, list) else [outputs]))
    cpu, wall = time.process_time(), time.perf_counter()
    pipeline.build()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    # `getrusage` would count the peak of the process that started this one.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps([cpu, wall, int(kibibytes) * 1024]))
    pipeline.close()


if __name__ == "__main__":
    main()
