"""Prints a Markdown table, and fails if a workload misses its target."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import opmesh
from benchmarks.harness import Result, measure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the groups whose name contains one of these")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs of each side")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from benchmarks import paddle_workloads, tensorflow_workloads

    print("| Work | Per | Peer | opmesh | Speed-up | First run | Target |\n| --- | --- | --- | --: | --: | --: | --: |")
    results = []
    with opmesh.local(workers=2) as client, tempfile.TemporaryDirectory() as folder:
        for group in (*tensorflow_workloads.WORKLOADS, *paddle_workloads.WORKLOADS):
            if not arguments.only or any(word in group.__name__ for word in arguments.only):
                for workload in group(client, Path(folder)):
                    results.append(measure(workload, arguments.repeats))
                    print(row(results[-1]), flush=True)
    return 0 if results and all(result.meets_target for result in results) else 1


def row(result: Result) -> str:
    work = result.workload
    target = "" if work.target is None else f"{work.target:g}x{'' if result.meets_target else ', missed'}"
    cells = (
        work.name,
        work.unit,
        f"{work.peer_name} {duration(result.peer.warm / work.count)}",
        duration(result.opmesh.warm / work.count),
        ratio(result.speed_up),
        ratio(result.peer.cold / result.opmesh.cold),
        target,
    )
    return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:.0f}x" if value >= 10 else f"{value:.1f}x"


sys.exit(main())
