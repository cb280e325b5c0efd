"""Run the measurement that the parent names, and print its figures as JSON."""

import json
import sys

from benchmarks.probes import measurements
from benchmarks.probes.workload import Workload

if __name__ == "__main__":
    name, *given = json.loads(sys.argv[1])
    arguments = [Workload(*each) if isinstance(each, list) else each for each in given]
    print(json.dumps(getattr(measurements, name)(*arguments)))
