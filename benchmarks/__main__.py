"""Prints a Markdown table, and fails if a workload misses its target."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

import opmesh
from benchmarks import chart, table
from benchmarks.harness import measure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the groups whose module or name contains one of these")
    parser.add_argument("--repeats", type=int, default=5, help="warm runs of each side")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this SVG file")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    modules = sorted(path.stem for path in Path(__file__).parent.glob("*_workloads.py"))
    groups = [
        group
        for module in modules
        for group in importlib.import_module(f"benchmarks.{module}").WORKLOADS
        if any(word in f"{module}.{group.__name__}" for word in arguments.only or [""])
    ]
    print(table.HEADER)
    results = []
    with opmesh.local(workers=2) as client, tempfile.TemporaryDirectory() as folder:
        for group in groups:
            for workload in group(client, Path(folder)):
                results.append(measure(workload, arguments.repeats))
                print(*table.rows(results[-1]), sep="\n", flush=True)
    if arguments.chart:
        chart.draw(results, arguments.chart)
    return 0 if results and not any(result.missed for result in results) else 1


sys.exit(main())
