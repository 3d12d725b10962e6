import json
from functools import partial

import numpy as np
import pytest

import opmesh
from opmesh import Dataset, Graph

HOSTILE = "[bold]\x1b[2J:smile:"


@pytest.fixture
def run(cli, client):
    return partial(cli, "run", "--address", client.address)


@pytest.fixture
def echo(save):
    return lambda dtype: save(Graph(y=opmesh.identity(opmesh.placeholder(dtype, None, name="x"))))


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("float32", "[0.1, NaN, -Infinity]", [0.1, "NaN", "-Infinity"]),
        ("float64", "2", 2.0),
        ("bfloat16", "[1.5, NaN]", [1.5, "NaN"]),
        ("complex64", "1+2j", {"real": 1, "imag": 2}),
        ("int64", "((1, 2), (3, 9007199254740993))", [[1, 2], [3, 9007199254740993]]),
        ("bool", "true", True),
        ("bool", "[False]", [False]),
        ("string", "a=b c", "a=b c"),
        ("string", "007", "007"),
        ("string", "[1, 2]", "[1, 2]"),
        ("string", "", ""),
        ("string", '"x.npy"', "x.npy"),
        ("string", r"['é', b'\xff']", ["é", {"b64": "/w=="}]),
    ],
)
def test_a_fed_literal_comes_back_as_strict_json(run, echo, dtype, text, value):
    outputs = run(echo(dtype), "--feed", f"x={text}", "--json").json["outputs"]
    assert outputs == {"y:0": {"dtype": dtype, "shape": list(np.shape(value)), "value": value}}


def test_feeds_a_npy_file(run, echo, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2, dtype=np.int32))
    result = run(echo("int32"), "--feed", f"x:0={tmp_path}/x.npy", "--fetch", "y")
    assert (result.status, result.out) == (0, "y int32[2,2] =\n[[1, 0],\n [0, 1]]\n")


def test_never_unpickles(run, echo, tmp_path):
    np.save(tmp_path / "x.npy", np.array([b"a"], object))
    result = run(echo("string"), "--feed", f"x={tmp_path}/x.npy")
    assert result.status == 1
    assert "whose dtype is not object" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--feed", "x"], "is not NAME=VALUE"),
        (["--feed", "x=one"], "neither a literal nor a .npy file"),
        (["--feed", "x=1.5"], "it takes int32, but was fed float32"),
        (["--feed", "x=[1, null]"], "cannot feed 'x'"),
        (["--feed", "x=absent.npy"], "(NOT_FOUND): cannot read 'absent.npy'"),
        (["--feed", "x=1", "--feed", "x=2"], "fed twice"),
        (["--feed", "x=1", "--fetch", "z"], "no node named 'z'"),
        (["--limit", "1"], "are for pipelines"),
        ([], "node 'x' (Placeholder)"),
    ],
)
def test_a_mistake_gives_its_cause_and_remedy(run, echo, flags, message):
    result = run(echo("int32"), "--json", *flags)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
    assert "To fix: " in result.err


def test_a_truncated_file_is_named(cli, echo):
    path = echo("int32")
    path.write_bytes(path.read_bytes()[:20])
    result = cli("run", path)
    assert result.status == 1
    assert f"(INVALID_ARGUMENT): '{path}' is not a binary GraphDef" in result.err


def test_targets_run_first_and_in_order(run, save):
    total = opmesh.Variable(1, name="total")
    path = save(Graph(step=total.assign_add(2)))
    result = run(path, "--target", "init", "--target", "step", "--target", "step", "--fetch", "total")
    assert result.out == "total int32[] = 5\n"


def test_an_unmet_device_request_warns_unless_strict(run, save):
    with opmesh.device("/job:absent"):
        path = save(Graph(y=opmesh.constant(1)))
    lenient, strict = run(path, "--json"), run(path, "--strict")
    assert lenient.json["outputs"]["y:0"]["value"] == 1
    assert lenient.err.startswith("Warning: ")
    assert strict.status == 1
    assert "/job:absent" in lenient.err
    assert "/job:absent" in strict.err


def test_timeout_stops_a_loop(run, save):
    result = run(save(Graph(y=opmesh.while_loop(lambda n: n == 0, lambda n: n * 2, 0))), "--timeout", 0.05)
    assert result.status == 1
    assert "DEADLINE_EXCEEDED" in result.err


def test_a_pipeline_prints_a_line_for_each_element(run, save):
    path = save(Dataset.from_tensor_slices(([b"a\tb\n", b"\xff", b"c"], [[1, 2], [3, 4], [5, 6]])))
    result = run(path, "--limit", 2)
    assert (result.out, result.err) == ("a\\tb\\n\t[1, 2]\n\\xff\t[3, 4]\n", "")


def test_stats_give_the_filters_counts(run, save):
    path = save(Dataset.range(10).filter(lambda x: x % 4 == 0, name="fours"))
    document = run(path, "--stats", "--json").json
    assert document["elements"] == [[0], [4], [8]]
    assert (document["stats"]["fours"]["filtered_elements"], document["stats"]["fours"]["dropped_elements"]) == (3, 7)
    assert ["fours", "FilterDataset", "3", "7"] in [line.split()[:4] for line in run(path, "--stats").err.splitlines()]


def test_json_is_whole_when_the_stream_fails(run, save):
    result = run(save(Dataset.range(4).map(lambda x: 6 // (2 - x))), "--json")
    assert (result.status, result.json) == (1, {"elements": [[3], [6]]})


@pytest.mark.parametrize("flags", [[], ["--fetch", HOSTILE.replace(":", "")]], ids=["data", "error"])
def test_text_is_not_taken_for_markup_or_control_codes(run, save, flags):
    result = run(save(Graph(y=opmesh.constant(HOSTILE))), *flags)
    assert "[bold]\\x1b[2J" in result.out + result.err
    assert "\x1b" not in result.out + result.err


def test_a_trace_is_written_beside_the_output(cli, save, client, tmp_path):
    pipeline, trace = save(Dataset.range(3).map(lambda x: x + 1)), tmp_path / "trace.json"
    assert cli("run", pipeline, "--address", client.address, "--trace", trace).out == "1\n2\n3\n"
    assert "MapDataset" in {event.get("cat") for event in json.loads(trace.read_text())["traceEvents"]}
