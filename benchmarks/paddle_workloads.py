"""Models that Paddle exports and runs in a process of its own, since it needs NumPy 1. opmesh loads the same files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import opmesh
from benchmarks.harness import Workload
from benchmarks.peer_process import peer_process

_HERE = Path(__file__).parent
PADDLE_PYTHON = os.environ.get("PADDLE_PYTHON", _HERE.parent / ".venv-paddle/bin/python")


def paddle_counting_loop(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    yield from _beside_paddle("Block While: counting loop", client, folder / "counting_loop", 20_000, {})


def paddle_recurrent_cell(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    x = np.random.default_rng(0).standard_normal((10_000, 4, 8), np.float32)
    yield from _beside_paddle("Block While: recurrent cell", client, folder / "recurrent_cell", len(x), {"x": x})


def _beside_paddle(
    name: str, client: opmesh.Client, folder: Path, steps: int, others: Mapping[str, Any]
) -> Iterator[Workload]:
    feeds = {"steps": np.array([steps]), **others}
    folder.mkdir()
    np.savez(folder / "feeds.npz", **feeds)
    command = [PADDLE_PYTHON, _HERE / "paddle_peer.py", folder.name, folder]
    quiet = {"GLOG_minloglevel": "1", "PYTHONWARNINGS": "ignore"}
    with peer_process(command, quiet) as ask, client.load(folder / "model.pdmodel") as model:

        def on_paddle() -> list[Any]:
            return [np.array(values, dtype) for values, dtype in ask()]

        yield Workload(name, "iteration", steps, 10, on_paddle, lambda: [*model.run(feeds).values()], "Paddle")


WORKLOADS = (paddle_counting_loop, paddle_recurrent_cell)
