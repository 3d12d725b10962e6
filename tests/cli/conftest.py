import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest

from opmesh_server.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments)])
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts a command as a process, which the test's end kills."""
    started = []

    def start(*arguments, **streams):
        command = [sys.executable, "-m", "opmesh_server", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        started.append(psutil.Popen(command, text=True, **streams))
        return started[-1]

    yield start
    for process in started:
        with process, suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def save(tmp_path):
    """Writes a graph or a dataset to a file."""

    def write(graph):
        path = tmp_path / "graph.pb"
        path.write_bytes(graph.SerializeToString())
        return path

    return write
