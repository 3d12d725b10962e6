import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import opmesh


def nodes(graph):
    return {node.name: node for node in graph.to_graph_def().node}


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def test_graph_holds_only_what_its_results_need():
    x = opmesh.placeholder("float32", name="x")
    used, unused = x * x, x + x
    graph = opmesh.Graph({"nested": [used]})
    assert {name: list(node.input) for name, node in nodes(graph).items()} == {"x": [], "mul": ["x", "x"]}
    assert (graph.name_of(used), graph.name_of(used.op), graph.initializer) == ("mul:0", "mul", None)
    with pytest.raises(opmesh.Error, match="not in this graph"):
        graph.name_of(unused)


def test_chosen_names_step_around_given_ones():
    x = opmesh.placeholder("float32", name="x")
    assert list(nodes(opmesh.Graph(opmesh.exp(opmesh.exp(opmesh.exp(x)), name="exp")))) == [
        "x",
        "exp_1",
        "exp_2",
        "exp",
    ]


def test_keyword_names_the_node_or_an_alias_on_its_device():
    with opmesh.device("/task:1"):
        x = opmesh.placeholder("int32", [], name="x")
        y = -x
        _, last = opmesh.while_loop(lambda i, j: i < j, lambda i, j: (i + 1, j), (x, y))
    found = nodes(opmesh.Graph(x=x, y=y, again=y, renamed=x, last=last))
    assert {name: (node.op, list(node.input)) for name, node in found.items() if name != "while"} == {
        "x": ("Placeholder", []),
        "y": ("Neg", ["x"]),
        "again": ("Identity", ["y"]),
        "renamed": ("Identity", ["x"]),
        "last": ("Identity", ["while:1"]),
    }
    assert {node.device for node in found.values()} == {"/task:1"}


def test_name_clash_is_reported():
    x = opmesh.placeholder("float32", name="x")
    with pytest.raises(opmesh.Error, match=r"\(Placeholder and Neg\) are both named 'x'"):
        opmesh.Graph(x=-x)


def test_only_tensors_operations_and_variables_are_roots():
    with pytest.raises(opmesh.Error, match=r"client\.iterate"):
        opmesh.Graph(opmesh.Dataset.range(3))


def test_init_runs_the_initializer_of_every_variable_reached():
    total, other = opmesh.Variable(0, name="total"), opmesh.Variable(opmesh.zeros([], "int32"))
    graph = opmesh.Graph(opmesh.cond(True, lambda: total.assign(other), lambda: 0))
    found = nodes(graph)
    assert sorted(found["init"].input) == ["^total/init", "^variable/init"]
    assert (graph.name_of(total), found["total"].op) == ("total:0", "ReadVariableOp")
    assert graph.name_of(graph.initializer) == "init"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda v: v.assign([1, 2, 3]), r"int32\[2\] was given int32\[3\]"),
        (lambda v: v.assign_add(opmesh.zeros([2])), r"int32\[2\] was given float32\[2\]"),
        (lambda v: opmesh.Variable(v + 1), "reads another variable"),
        (lambda v: v.read(after="init"), "cannot wait for"),
    ],
)
def test_misuse_of_a_variable_is_explained(mistake, message):
    with pytest.raises(opmesh.Error, match=message):
        mistake(opmesh.Variable([1, 2]))


@pytest.mark.parametrize(
    ("outer", "inner", "merged"),
    [
        ("/task:1", "/job:worker", "/job:worker/task:1"),
        ("/job:worker/task:1/cpu:0", "/task:2", "/job:worker/task:2/device:CPU:0"),
        ("/device:CPU:1", "gpu", "/device:GPU:*"),
        ("/job:worker", "", "/job:worker"),
        ("/job:worker", None, ""),
    ],
)
def test_device_requests_merge(outer, inner, merged):
    with opmesh.device(outer), opmesh.device(inner):
        inside = opmesh.constant(1)
    found = nodes(opmesh.Graph(inside=inside, outside=opmesh.constant(1)))
    assert (found["inside"].device, found["outside"].device) == (merged, "")


@pytest.mark.parametrize("name", ["worker", "/task:one", "/task:1/task:2", 1])
def test_malformed_device_is_refused(name):
    with pytest.raises(opmesh.Error, match="not a device name"), opmesh.device(name):
        pass


def test_device_request_stays_in_its_thread():
    with opmesh.device("/task:1"), ThreadPoolExecutor(1) as pool:
        elsewhere = pool.submit(opmesh.constant, 1).result()
    assert nodes(opmesh.Graph(x=elsewhere))["x"].device == ""


def test_variable_is_used_on_its_own_device():
    with opmesh.device("/job:ps"):
        total = opmesh.Variable(0)
    with opmesh.device("/job:worker"):
        found = nodes(opmesh.Graph(total.assign_add(total + 1)))
    assert {node.device for node in found.values() if "Var" in node.op} == {"/job:ps"}
    assert found["add"].device == "/job:worker"


def test_colocation_replaces_the_device_and_brings_its_anchor():
    anchor = opmesh.constant(1, name="anchor")
    with opmesh.device("/task:1"), opmesh.colocate_with(anchor):
        found = nodes(opmesh.Graph(follower=opmesh.constant(2)))
    assert list(found) == ["anchor", "follower"]
    assert (found["follower"].attr["_class"].list.s, found["follower"].device) == ([b"loc:@anchor"], "")


def test_chain_may_be_far_deeper_than_the_stack():
    x = opmesh.placeholder("float32")
    for _ in range(100_000):
        x = -x
    assert opmesh.Graph(x).to_graph_def().node[-1].input == ["neg_99998"]


def test_same_program_gives_the_same_bytes():
    program = """
import opmesh
for _ in range(2):
    a, b, v = opmesh.placeholder("int32", []), opmesh.constant(2), opmesh.Variable(0)
    loop = opmesh.while_loop(lambda i: i < a, lambda i: opmesh.cond(i > b, lambda: v.assign(i + b), lambda: a), 0)
    print(opmesh.Graph(loop).SerializeToString().hex())
"""
    outputs = [line for seed in "12" for line in python(program, PYTHONHASHSEED=seed).split()]
    assert outputs == outputs[:1] * 4


def test_import_is_light():
    loaded = set(python("import sys, opmesh; print(*sys.modules)").split())
    assert not loaded & {"numba", "opmesh_server", "pyarrow", "rich", "tensorflow", "typer"}
