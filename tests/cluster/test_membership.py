import itertools
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import opmesh
from tests.support.errors import fails
from tests.support.processes import Processes, is_running, wait_until

EVENS = opmesh.Dataset.range(40_000_000).filter(lambda x: x % 2 == 0).batch(100_000)


@pytest.fixture
def processes():
    with Processes() as processes:
        yield processes


def names(client):
    return [worker.name for worker in client.workers()]


def test_processes_start_in_any_order_and_a_stream_outlives_them(processes):
    doomed = processes.worker("--job", "ps", "--replica", "1", "--task", "3")
    processes.worker()
    processes.worker()
    coordinator = processes.coordinator()
    expected = ["/job:ps/replica:1/task:3", "/job:worker/replica:0/task:0", "/job:worker/replica:0/task:1"]
    with opmesh.connect(processes.address, timeout=60) as client:
        wait_until(lambda: names(client) == expected)
        assert processes.worker("--job", "ps", "--replica", "1", "--task", "3").wait(60) != 0

        stream = client.iterate(EVENS)
        firsts = [batch[0] for batch in itertools.islice(stream, 5)]
        doomed.kill()
        firsts += [batch[0] for batch in itertools.islice(stream, 80)]
        coordinator.kill()
        coordinator.wait()
        processes.coordinator()
        firsts += [batch[0] for batch in stream]
        assert firsts == list(range(0, 40_000_000, 200_000))
        assert stream.stats()["filter"]["dropped_elements"] == 20_000_000
        wait_until(lambda: names(client) == expected[1:])


def test_cluster_without_workers():
    with opmesh.local(workers=0) as client, fails("UNAVAILABLE", "no workers"):
        client.run(opmesh.constant(1))


def test_lost_workers_are_named_and_lost_state_is_never_reset_in_silence():
    with opmesh.device("/job:ps"):
        counter = opmesh.Variable(0, name="counter")
    with opmesh.device("/job:worker"):
        (endless,) = opmesh.while_loop(lambda i: i >= 0, lambda i: (i * 1,), (0,))
    with opmesh.local({"ps": 1, "worker": 1}) as client, client.session(opmesh.Graph(counter)) as session:
        ps, worker = client.workers()
        session.run(targets="init")
        os.kill(ps.pid, signal.SIGKILL)
        wait_until(lambda: names(client) == [worker.name])
        with fails("ABORTED", "'counter/handle'", ps.name):
            session.run(targets="init")

        threading.Timer(0.5, os.kill, (worker.pid, signal.SIGSTOP)).start()
        with fails("UNAVAILABLE", worker.name, "no heartbeat"):
            client.run(endless)
        os.kill(worker.pid, signal.SIGCONT)
        wait_until(lambda: names(client) == [worker.name])


def test_local_cluster_ends_with_its_client():
    before = set(psutil.Process().children())
    with opmesh.local(workers=1):
        started = set(psutil.Process().children()) - before
    assert len(started) == 2 and not any(is_running(process.pid) for process in started)


def test_local_cluster_ends_with_a_killed_parent():
    script = "import opmesh; client = opmesh.local(workers=1); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert len(children) == 2
    wait_until(lambda: not any(is_running(child.pid) for child in children))


def test_only_a_run_without_side_effects_is_tried_again():
    def countdown(start):
        return opmesh.while_loop(lambda i: i > 0, lambda i: (opmesh.size(opmesh.fill([1], i)) * (i - 1),), (start,))[0]

    calls = opmesh.Variable(0, name="calls")
    pure, counted = countdown(1000) + 7, countdown(calls.assign_add(2**30))
    with opmesh.local(workers=3) as client, client.session(opmesh.Graph(pure, counted)) as session:
        first, second, _ = client.workers()
        os.kill(first.pid, signal.SIGSTOP)
        threading.Timer(0.5, os.kill, (first.pid, signal.SIGKILL)).start()
        assert session.run(pure) == 7
        session.run(targets="init")
        threading.Timer(0.5, os.kill, (second.pid, signal.SIGKILL)).start()
        with fails("UNAVAILABLE", second.name, "not repeated", "'calls/handle'"):
            session.run(counted)
