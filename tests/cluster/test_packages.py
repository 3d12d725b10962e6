"""The example package, really installed, on one worker of a cluster whose coordinator and client lack it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import opmesh
from tests.support.errors import fails
from tests.support.processes import Processes, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "soundex"
NAMES = [b"Robert", b"Rupert", b"Ashcraft", b"Tymczak", b"Pfister", b"Lee", b"?"]
CODES = [b"R163", b"R163", b"A261", b"T522", b"P236", b"L000", b""]


@pytest.fixture(scope="module")
def with_package(tmp_path_factory):
    """The environment of a process that has it."""
    target = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", target, EXAMPLE]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return {**os.environ, "PYTHONPATH": str(target)}


def soundex(names, **attrs):
    return opmesh.call_op("Soundex", [names], opmesh.string, attrs, name="code")


def describe(*flags, env=None):
    command = [sys.executable, "-m", "opmesh_server", "ops", "Soundex", "--json", *flags]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def test_an_op_comes_and_goes_with_its_worker(with_package):
    graph = opmesh.Graph(soundex(NAMES))
    with Processes() as processes:
        processes.coordinator()
        processes.worker("--task", "0")
        with opmesh.connect(processes.address, timeout=60) as client, client.session(graph) as session:
            wait_until(client.workers)
            with fails("UNIMPLEMENTED", "Soundex (node 'code')"):
                session.run("code")

            holder = processes.worker("--task", "1", env=with_package)
            wait_until(lambda: len(client.workers()) == 2)
            assert session.run("code").tolist() == CODES
            check_placement(client)
            assert client.run(soundex("Washington", length=6)) == b"W25235"
            with fails("INVALID_ARGUMENT", "Node 'code' (Soundex)", "at least 1"):
                client.run(soundex("Lee", length=0))
            with fails("INVALID_ARGUMENT", "Node 'code' (Soundex)", "is int32 but must be string"):
                client.plan(opmesh.Graph(soundex(1)))
            described = describe("--address", processes.address)
            assert described == describe(env=with_package)
            assert described["attrs"] == {"length": "int; default 4"}

            holder.kill()
            wait_until(lambda: len(client.workers()) == 1)
            with fails("UNIMPLEMENTED", "Soundex"):
                session.run("code")


def check_placement(client):
    holder = client.workers()[1].name
    with opmesh.device("/task:0"):
        misplaced = soundex("Lee")
    with pytest.warns(opmesh.PlacementWarning, match=f"no such device has the op Soundex. It runs on {holder}"):
        assert client.run(misplaced) == b"L000"
    with fails("INVALID_ARGUMENT", "no such device has the op Soundex"):
        client.run(misplaced, strict=True)

    _, looped = opmesh.while_loop(lambda n, text: n < 2, lambda n, text: (n + 1, soundex(text)), (0, "Robert"))
    assert client.run(looped) == b"R000"

    stream = client.iterate(opmesh.Dataset.from_tensor_slices(NAMES * 3000).map(soundex).batch(7000))
    assert [batch.tolist() for batch in stream] == [CODES * 1000] * 3
    assert list(stream.stats()["map"]["workers"]) == [holder]
