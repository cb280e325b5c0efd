"""Fails if DALI accepts a call that Feedline refuses, or for which it gives another result."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tools.dali_calls.comparing import difference, documented
from tools.dali_calls.documented import AVOIDABLE, EQUIVALENT, EXCUSED
from tools.dali_calls.generating import RECIPES, SCHEMAS, calls
from tools.dali_calls.running import FATES, Library


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.dali_calls", description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--operator", action="append", choices=RECIPES, metavar="NAME")
    options = parser.parse_args()
    manual = Path(__file__).parents[2].joinpath("docs", "differences.md").read_text("utf-8")
    if unlisted := [words for words in EQUIVALENT | AVOIDABLE | EXCUSED if words not in manual]:
        parser.exit(1, f"docs/differences.md does not say {unlisted}\n")
    dali, feedline = Library("nvidia.dali", patience=20), Library("feedline")
    turns, accepted, listed, faults = Counter[str](), Counter[str](), Counter[str](), 0
    for call in calls(options.count, options.seed, options.operator):
        turns[call.operator] += 1
        feedline.send(call)
        theirs, ours = dali.run(call), feedline.receive()
        if isinstance(ours, str) and ours in FATES:  # wrong, whatever DALI makes of the call
            theirs = []
        if isinstance(theirs, str):
            continue
        accepted[call.operator] += 1
        if not (found := difference(call, ours, theirs)):
            continue
        if reasons := documented(call, ours, found, dali.run, feedline.run):
            listed[reasons[-1]] += 1
        else:
            faults += 1
            print(f"{call}\n    call {turns[call.operator]} of its kind, {found}", flush=True)
    print(f"{options.count} calls, of which DALI accepts {accepted.total()}")
    print("Never accepted:", *sorted(turns.keys() - accepted.keys()))
    print("Without a recipe:", *sorted(SCHEMAS.keys() - RECIPES.keys()))
    for words, count in listed.most_common():
        print(f"{count} documented: {words}")
    print(f"{faults} undocumented differences")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
