"""A worker that is sent SIGTERM."""

import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import opmesh
from opmesh import Dataset
from opmesh_server.cli.health import health_of
from tests.support.errors import fails
from tests.support.processes import Processes, wait_until

# A run that lasts for as long as the test wants it to.
GATE_PACKAGE = """
import pathlib, time, opmesh

@opmesh.define_op(inputs={"x": opmesh.int32}, outputs={"y": opmesh.int32})
def gate(x):
    pathlib.Path("entered").touch()
    while not pathlib.Path("open").exists():
        time.sleep(0.02)
    return x
"""


@pytest.fixture
def gate(tmp_path, monkeypatch):
    (tmp_path / "gate.py").write_text(GATE_PACKAGE)
    (metadata := tmp_path / "gate-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: gate\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[opmesh.ops]\nGate = gate:gate\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_kernel_that_never_returns_does_not_hold_the_process_past_its_grace(gate, tmp_path):
    with ThreadPoolExecutor() as threads, Processes() as processes:
        processes.coordinator()
        worker = processes.worker("--grace", "1", cwd=tmp_path)
        with opmesh.connect(processes.address, timeout=60) as client:
            wait_until(client.workers)
            threads.submit(client.run, opmesh.call_op("Gate", [1], opmesh.int32))
            wait_until((tmp_path / "entered").exists)
            worker.terminate()
            assert worker.wait(30) == 0


def test_run_in_flight_finishes_while_new_work_and_streams_go_elsewhere(gate, tmp_path):
    with opmesh.device("/job:ps"):
        calls = opmesh.Variable(0, name="calls")
        gated = opmesh.call_op("Gate", [calls.assign_add(5)], opmesh.int32)
    with ThreadPoolExecutor() as threads, Processes() as processes:
        processes.coordinator()
        drained = processes.worker("--job", "ps", "--task", "0", "--grace", "600", cwd=tmp_path)
        other = processes.worker()
        with opmesh.connect(processes.address, timeout=60) as client:
            wait_until(lambda: len(client.workers()) == 2)
            address, session = client.workers()[0].address, client.session(opmesh.Graph(gated))
            session.run(targets="init")
            stream = client.iterate(Dataset.range(20_000_000).filter(lambda x: x % 2 == 0).batch(100_000))
            batches = list(itertools.islice(stream, 3))
            in_flight = threads.submit(session.run, gated)  # It has side effects, so it cannot be tried again.
            wait_until((tmp_path / "entered").exists)

            drained.terminate()
            wait_until(lambda: [worker.pid for worker in client.workers()] == [other.pid])
            successor = processes.worker("--job", "ps", "--task", "0")
            assert health_of(address) == "NOT_SERVING"
            assert client.run(opmesh.constant(1) + 1) == 2
            with fails("ABORTED", "/job:ps", "told to stop"):
                session.run(gated)
            assert drained.poll() is None and not in_flight.done()

            (tmp_path / "open").touch()
            assert in_flight.result(30) == 5
            assert drained.wait(30) == 0  # Neither the open session nor the stalled stream holds it.
            np.testing.assert_array_equal(np.concatenate([*batches, *stream]), np.arange(0, 20_000_000, 2))
            assert stream.stats()["filter"]["dropped_elements"] == 10_000_000
            wait_until(lambda: {worker.pid for worker in client.workers()} == {other.pid, successor.pid})


def test_stream_that_changes_state_holds_its_own_worker_and_no_other():
    count = opmesh.Variable(0, name="count")
    object.__setattr__(count._handle, "_variable", None)  # Unlike TensorFlow, the builder would refuse the pipeline.
    counting = Dataset.range(1, 301).map(lambda x: opmesh.fill([100_000], count.assign(opmesh.cast(x, "int32"))))
    with Processes() as processes:
        processes.coordinator()
        workers = [processes.worker("--grace", "600") for _ in range(2)]
        with opmesh.connect(processes.address, timeout=60) as client:
            wait_until(lambda: len(client.workers()) == 2)
            stream = client.iterate(counting)
            for worker in workers:
                worker.terminate()
            wait_until(lambda: not client.workers() and {worker.poll() for worker in workers} == {0, None})
            assert [element[0] for element in stream] == list(range(1, 301))
            assert [worker.wait(30) for worker in workers] == [0, 0]


def test_worker_that_has_no_coordinator_stops_at_once(capfd):
    with Processes() as processes:
        worker = processes.worker("--grace", "600")
        wait_until(lambda: "listening on" in capfd.readouterr().err)
        worker.terminate()
        assert worker.wait(30) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a signal cannot be aimed at a thread by its id")
def test_signal_that_reaches_another_thread_drains_too():
    with Processes() as processes:
        processes.coordinator()
        worker = processes.worker()
        with opmesh.connect(processes.address, timeout=30) as client:
            wait_until(client.workers)
        os.kill(psutil.Process(worker.pid).threads()[1].id, signal.SIGTERM)
        assert worker.wait(30) == 0
