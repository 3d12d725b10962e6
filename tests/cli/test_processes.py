"""What only real processes show: signals, pipes, terminals and children."""

import os
import pty
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from grpc import StatusCode

import opmesh
from opmesh import Dataset
from opmesh_server.cli.health import health_of


def await_log(process, pattern):
    for line in process.stderr:
        if found := re.search(pattern, line):
            return found[1]
    pytest.fail(f"the process ended without logging {pattern!r}")


def await_true(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_cluster_of_separate_processes_serves_and_stops_mid_loop(spawn, cli, tmp_path):
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    coordinator = spawn("coordinator", "--listen", "127.0.0.1:0")
    address = await_log(coordinator, r"listening on (\S+)")
    worker = spawn(
        "worker", "--coordinator", address, "--job", "solo", "--task", 3, "--data-root", tmp_path, "--grace", 1
    )
    worker_address = await_log(worker, r"listening on (\S+),")
    assert await_log(worker, r"joined as (\S+),") == "/job:solo/replica:0/task:3"
    assert health_of(address) == health_of(worker_address) == "SERVING"
    assert cli("demo", "--address", address, "--json").json["parts"][2]["workers"] == ["/job:solo/replica:0/task:3"]

    with ThreadPoolExecutor() as pool, opmesh.connect(address) as client:
        assert list(client.iterate(Dataset.text_lines("lines.txt"))) == [b"one", b"two"]
        idle = worker.cpu_times().user
        endless = pool.submit(client.run, opmesh.while_loop(lambda n: n == 0, lambda n: n * 2, 0))
        await_true(lambda: worker.cpu_times().user > idle + 0.2)
        worker.terminate()
        assert worker.wait(5) == 0
        assert endless.exception(5).code is StatusCode.UNAVAILABLE

    coordinator.send_signal(signal.SIGINT)
    assert coordinator.wait(5) == 0
    assert "Traceback" not in coordinator.stderr.read() + worker.stderr.read()
    assert health_of(address) == "UNAVAILABLE"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_up_leaves_no_process_behind(spawn, number, status):
    up = spawn("up", "--workers", 1, "--listen", "127.0.0.1:0")
    await_log(up, r"ready on (\S+) with 1 worker")
    children = up.children()
    assert len(children) == 2
    up.send_signal(number)
    assert up.wait(5) == status
    await_true(lambda: all(map(has_ended, children)))


def test_up_reports_children_that_die(spawn):
    up = spawn("up", "--workers", 1, "--listen", "127.0.0.1:0")
    await_log(up, r"ready on (\S+)")
    coordinator, worker = sorted(up.children(), key=lambda child: "worker" in child.cmdline())
    worker.kill()
    assert await_log(up, r"worker 0 \(pid (\d+)\) was killed") == str(worker.pid)
    coordinator.kill()
    assert up.wait(5) == 1
    assert "the coordinator was killed by signal 9" in up.stderr.read()


def test_listening_beyond_loopback_needs_insecure(spawn):
    coordinator = spawn("coordinator", "--listen", "0.0.0.0:0")
    assert coordinator.wait(30) == 1
    assert "pass --insecure" in coordinator.stderr.read()


def test_status_fails_if_nothing_answers(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli("status", "--address", f"127.0.0.1:{unused.getsockname()[1]}", "--json")
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("Error (UNAVAILABLE): cannot reach a coordinator")


def test_ctrl_c_is_quiet_and_ends_the_temporary_cluster(spawn, save):
    run = spawn("run", save(Dataset.range(1 << 60)))
    assert run.stdout.readline() == "0\n"
    children = run.children()
    run.send_signal(signal.SIGINT)
    assert (run.communicate(timeout=10)[1], run.returncode) == ("", 130)
    assert [has_ended(child) for child in children] == [True] * 3


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(spawn, save, client, flags):
    run = spawn("run", save(Dataset.range(1 << 60)), "--address", client.address, *flags)
    run.stdout.readline()
    run.stdout.close()
    assert (run.stderr.read(), run.wait(10)) == ("", 1)


def test_progress_goes_to_a_terminal_and_not_into_the_output(spawn, save, client, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    run = spawn("run", save(Dataset.range(3)), "--address", client.address, stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", 0) as reader, suppress(OSError):  # Linux ends a terminal with an error.
        while chunk := reader.read(4096):
            shown += chunk
    assert run.stdout.read() == "0\n1\n2\n"
    assert re.search(rb"Waiting for the first element.*3 elements, [\d,]+ a second", shown, re.DOTALL)
