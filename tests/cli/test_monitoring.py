"""The flags for the status page and the logs, and `plan --dot`."""

import json
import re
import socket
from contextlib import ExitStack, suppress

import pytest

import opmesh
from tests.support.monitoring import metrics


def test_up_finds_a_port_for_its_page_and_logs_failures_as_json_with_the_runs_id(spawn):
    with ExitStack() as stack:
        with suppress(OSError):  # Or it is taken already.
            stack.enter_context(socket.create_server(("127.0.0.1", 7480)))
        up = spawn("up", "--workers", 1, "--listen", "127.0.0.1:0", "--log-format", "json", "--log-level", "debug")
        entries = map(json.loads, up.stderr)
        url, address = (
            next(found[1] for entry in entries if (found := re.search(pattern, entry["message"])))
            for pattern in (r"status page is at (\S+)", r"ready on (\S+)")
        )
    assert ":7480/" not in url and metrics(url)["opmesh_workers"] == 1

    with opmesh.connect(address) as client:
        with pytest.raises(opmesh.Error):
            client.run(opmesh.constant(1) // 0)
        failures = [next(entry for entry in entries if "the run failed" in entry["message"]) for _ in range(2)]
        assert sorted(entry["role"] for entry in failures) == ["coordinator", "worker"]
        assert failures[0]["run"] == failures[1]["run"]

        for _ in range(100):  # More than the pipe holds, and nothing reads it.
            with pytest.raises(opmesh.Error, match="xxx"):
                client.run(opmesh.constant(1), "x" * 2000, timeout=30)


def test_a_text_log_has_the_runs_id_in_brackets(spawn):
    coordinator = spawn("coordinator", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    address, url = (coordinator.stderr.readline().split()[-1] for _ in range(2))
    with opmesh.connect(address) as client, pytest.raises(opmesh.Error):
        client.iterate(opmesh.constant(1))
    assert re.search(r"coordinator: \[[0-9a-f]{12}\] the stream failed with UNAVAILABLE", coordinator.stderr.readline())
    assert metrics(url)["opmesh_errors_total UNAVAILABLE stream"] == 1


def test_dot_has_a_box_for_each_device_and_every_edge(cli, save):
    x = opmesh.placeholder(opmesh.float32, [], name="x")
    with opmesh.device("/task:1"):
        square = x * x
    with opmesh.device("/task:0"):
        graph = opmesh.Graph(y=square - x)
    dot = cli("plan", save(graph), "--dot").out
    ops = {node: label.split("\\n")[node[0] == "n"] for node, label in re.findall(r'(\w\d+) \[label="(.*?)"', dot)}
    edges = {(ops[start], ops[end]) for start, end in re.findall(r"(\w+) -> (\w+)", dot)}
    assert edges >= {("x:0", "Mul"), ("Mul", "Sub"), ("x:0", "Sub")}
    assert re.search(r'task:1/device:CPU:0";\n[^}]*Mul', dot) and re.search(r'task:0/device:CPU:0";\n[^}]*Sub', dot)
    assert cli("plan", "graph.pb", "--dot", "--json").status == 2
