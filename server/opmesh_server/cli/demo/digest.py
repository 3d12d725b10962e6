"""Runs the demo's graphs on a cluster, and notes where and how they ran."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from opmesh import Client
from opmesh_server.cli.demo import graphs
from opmesh_server.cli.progress import Progress
from opmesh_server.placement.names import worker_of


@dataclass
class Tally:
    kinds: Counter[bytes] = field(default_factory=Counter)
    words: Counter[bytes] = field(default_factory=Counter)
    phrases: Counter[bytes] = field(default_factory=Counter)

    def add(self, kind: bytes, words: Sequence[bytes], phrases: Sequence[bytes]) -> None:
        self.kinds[kind] += 1
        self.words.update(words)
        self.phrases.update(phrases)

    @property
    def mean_log_rank(self) -> float:
        ranked = enumerate(sorted(self.words.values(), reverse=True), start=1)
        return math.fsum(count * math.log(rank) for rank, count in ranked) / max(1, self.words.total())


@dataclass(frozen=True)
class Part:
    kernel: str
    execution: str
    workers: list[str]


@dataclass(frozen=True)
class Digest:
    kept: int
    dropped: int
    tally: Tally
    exponent: float
    parts: Sequence[Part]


def digest_on(client: Client, lines: Sequence[bytes]) -> Digest:
    pipeline, tally = graphs.line_pipeline(lines), Tally()
    with Progress("Reading") as progress, client.iterate(pipeline) as stream:
        for kind, words, phrases in stream:
            tally.add(kind, words, phrases)
            progress.elements += 1
    # Given no lines, no worker runs the stages, and they report nothing.
    filtering, describing = (stream.stats()[stage] for stage in ("with_words", "describe"))

    # The last worker, whatever its job is called, to show that a request for a device is met.
    fit = graphs.zipf_fit(device=client.workers()[-1].name)
    with Progress("Fitting"):
        exponent = client.run(fit, "exponent", {"ranks": len(tally.words), "mean_log_rank": tally.mean_log_rank})

    planned = {node.name: node for graph in (pipeline, fit) for node in client.plan(graph).nodes}
    parts = [
        Part("FilterDataset", planned["with_words"].execution, filtering["workers"]),
        Part("ReduceJoin", planned["describe"].execution, describing["workers"]),
        Part("While", planned["bisect"].execution, [worker_of(planned["bisect"].device)]),
    ]
    return Digest(filtering["filtered_elements"], filtering["dropped_elements"], tally, float(exponent), parts)
