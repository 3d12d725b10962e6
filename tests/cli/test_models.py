from functools import partial

import numpy as np
import pytest

from tests.support.paddle import affine

WITH_LOD = 'x={"values": [[1, 2]], "lod": [[0, 1]]}'


@pytest.fixture
def run(cli, client, tmp_path):
    return partial(cli, "run", affine(tmp_path), "--address", client.address)


def test_feeds_go_by_input_name_and_take_its_dtype(run):
    assert run("--feed", "x=[[1,2]]").out == "y float32[1,2] = [[ 11., 202.]]\nscaled float32[1,2] = [[ 10., 200.]]\n"


def test_a_lod_is_fed_and_shown(run, tmp_path):
    run = partial(run, "--feed", WITH_LOD, "--fetch", "y")
    assert run().out == "y float32[1,2] with LoD [[0, 1]] = [[ 11., 202.]]\n"
    described = {"dtype": "float32", "shape": [1, 2], "lod": [[0, 1]], "value": [[11, 202]]}
    assert run("--json").json == {"outputs": {"y": described}}
    run("--output", tmp_path / "y.npz")
    assert {name: array.tolist() for name, array in np.load(tmp_path / "y.npz").items()} == {
        "y": [[11, 202]],
        "y.lod0": [0, 1],
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "not fed\nTo fix: feed 'x'\n"),
        (("--feed", "z=1"), "no input 'z'"),
        (("--fetch", "z"), "no output 'z'"),
        (("--signature", "train"), "use 'default'"),
        (("--target", "init"), "--target is for graphs"),
    ],
)
def test_mistakes_are_explained(run, flags, message):
    result = run(*flags)
    assert (result.status, message in result.err) == (1, True), result.err


def test_plan_lists_signatures_with_nothing_running(cli, tmp_path):
    path = affine(tmp_path)
    lines = [line.split() for line in cli("plan", path).out.splitlines()]
    assert ["input", "x", "float32[?,2]"] in lines and ["output", "y", "float32[?,2]"] in lines
    plan = cli("plan", path, "--fetch", "scaled", "--json").json
    assert [signature["name"] for signature in plan["signatures"]] == ["default"]
    assert {"Mul", "AddV2"} & {node["op"] for node in plan["nodes"]} == {"Mul"}
