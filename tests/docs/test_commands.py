"""The commands in the manual and in `--help`. Those that would serve, or call an address, are only parsed."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import opmesh
from opmesh_server.cli import main
from opmesh_server.cli.app import app
from tests.support.docs import PAGES, samples, text_of

OPMESH = typer.main.get_command(app)
IN_PAGES = re.findall(r"^opmesh (.*)", "".join(code for page in PAGES for code in samples(page, "sh")), re.MULTILINE)
IN_HELP = re.findall(r"\$ opmesh (.*)", "\n".join(each.epilog for each in (OPMESH, *OPMESH.commands.values())))


def words(line):
    return shlex.split(re.split(r" [|&>]", line)[0], comments=True)


@pytest.mark.parametrize("line", sorted({*IN_PAGES, *IN_HELP}))
def test_a_command_parses(line, tmp_path):
    name, *arguments = words(re.sub(r"(?<=--data-root )/\S+", str(tmp_path), line))
    OPMESH.commands[name].make_context(name, arguments)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = opmesh.placeholder(opmesh.float32, [None], name="x")
    scale = opmesh.placeholder(opmesh.float32, [], name="scale")
    total = opmesh.Variable(0, name="total")
    Path("graph.pb").write_bytes(opmesh.Graph(y=x * scale).SerializeToString())
    Path("counter.pbtxt").write_text(str(opmesh.Graph(step=total.assign_add(1)).to_graph_def()))
    Path("pipeline.pb").write_bytes(opmesh.Dataset.range(20).SerializeToString())
    Path("cluster.json").write_text(next(code for code in samples("docs/cli.md", "json") if "devices" in code))
    np.save("images.npy", np.float32([1, 2]))


@pytest.mark.parametrize("line", sorted({line for line in IN_PAGES if re.match(r"(run|plan) \S+\.pb", line)}))
def test_a_command_on_a_file_succeeds(line, files, client, capsys):
    arguments = words(line)
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*arguments, *["--address", client.address] * (arguments[0] == "run")])
    assert capsys.readouterr().out or Path(arguments[arguments.index("--output") + 1]).stat().st_size


def test_every_flag_is_in_the_manual():
    flags = {flag for command in OPMESH.commands.values() for each in command.params for flag in each.opts}
    manual = set(re.findall(r"--[\w-]+", "".join(map(text_of, PAGES))))
    assert {flag for flag in flags if flag.startswith("--")} - manual == set()
