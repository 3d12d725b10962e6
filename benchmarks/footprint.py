"""Prints how soon a local cluster answers, what it holds when idle, and how time and memory grow with the work."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import opmesh
from benchmarks.table import duration

Job = Callable[[opmesh.Client], object]


def stream(count: int) -> Job:
    squares = opmesh.Dataset.range(count).filter(lambda x: x % 3 == 0).map(lambda x: x * x).batch(1024)
    return lambda client: sum(map(len, client.iterate(squares)))


def join(count: int) -> Job:
    strings = opmesh.strings.as_string(opmesh.reshape(opmesh.range(count) % 1000, [-1, 8]))
    graph = opmesh.Graph(joined=opmesh.strings.reduce_join(strings, axis=1, separator=","))
    return lambda client: client.run(graph, "joined")


def chain(count: int) -> Job:
    total = x = opmesh.placeholder(opmesh.int32, [], name="x")
    for _ in range(count):
        total += x
    graph = opmesh.Graph(total=total)
    return lambda client: client.run(graph, "total", {"x": np.int32(1)})


def start_up() -> tuple[float, ...]:
    """Seconds to the first result. A worker's resident bytes before and after it, and how many are its own."""
    started = time.perf_counter()
    with opmesh.local(workers=2) as client:
        worker = psutil.Process(client.workers()[0].pid)
        idle = worker.memory_info().rss
        stream(10)(client)
        return time.perf_counter() - started, idle, (used := worker.memory_full_info()).rss, used.uss


def on_a_new_cluster(job: Job) -> tuple[float, int]:
    """Seconds, and the peak bytes of the largest of its processes."""
    with opmesh.local(workers=2) as client:
        started = time.perf_counter()
        job(client)
        return time.perf_counter() - started, max(map(peak_bytes, psutil.Process().children()))


def peak_bytes(process: psutil.Process) -> int:
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def main() -> None:
    seconds, *sizes = map(statistics.median, zip(*(start_up() for _ in range(3)), strict=True))
    idle, used, own = (f"{size / 1e6:.0f} MB" for size in sizes)
    print(f"First result after {duration(seconds)}. A worker holds {idle} before it and {used} after, {own} its own.\n")
    print("| Work | Size | Time | Largest process | Ten times the size: time | Largest process |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, make, size in (
        ("Inputs of the numeric pipeline", stream, 20_000_000),
        ("Strings made, joined and fetched", join, 2_000_000),
        ("Nodes in a chain of additions", chain, 10_000),
    ):
        costs = (on_a_new_cluster(make(count)) for count in (size, 10 * size))
        cells = (f"{duration(seconds)} | {peak / 1e6:.0f} MB" for seconds, peak in costs)
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
