"""Placement by cost, as `opmesh plan` reports it for described clusters."""

import numpy as np
import pytest

import opmesh
from opmesh._client import plan_request
from opmesh.proto import DeviceProperties
from opmesh_server.catalog import FACTORY
from opmesh_server.graph.graphdef import parse_graph
from opmesh_server.ops.core.checker import Checker
from opmesh_server.placement.devices import Devices
from opmesh_server.placement.explain import explain
from opmesh_server.runtime.engine import Compiled
from tests.support.errors import fails

MB = 1 << 20


def device(task):
    return f"/job:worker/replica:0/task:{task}/device:CPU:0"


class Planned:
    def __init__(self, fetches, feeds=(), cluster=({}, {}), placement="cost", home=""):
        request = plan_request(opmesh.Graph(*feeds, **fetches), list(fetches), feeds, (), False, placement)
        devices = Devices({device(task): DeviceProperties(type="CPU", **each) for task, each in enumerate(cluster)})
        self.plan = explain(Checker(parse_graph(request.graph), FACTORY, Compiled), request, devices, home)
        self.nodes = {node.name: node for node in self.plan.nodes}

    def tasks(self, op=None):
        """The task of each node of this op, in the order in which they could run."""
        return [int(node.device.split(":")[3].split("/")[0]) for node in self.plan.nodes if op in (None, node.op)]


def square(size=1024, name="x"):
    return opmesh.placeholder(opmesh.float32, [size, size], name=name)


def branch(x, depth=2):
    for _ in range(depth):
        x = opmesh.tanh(x @ x)
    return opmesh.reduce_sum(x)


def counting(limit):
    return opmesh.while_loop(lambda i, total: i < limit, lambda i, total: [i + 1, total + i], [0, 0])[1]


def test_heavy_branches_are_spread_evenly_and_only_their_results_travel():
    x = square()
    fetches = {"y": sum(branch(x + float(at)) for at in range(4))}
    spread, plain = Planned(fetches), Planned(fetches, placement="default")
    assert sorted(spread.tasks("MatMul")) == [0] * 4 + [1] * 4
    assert 0 < spread.plan.moved_bytes <= 16
    assert spread.plan.predicted_seconds < plain.plan.predicted_seconds / 1.7
    assert set(plain.tasks()) == {0} and plain.plan.moved_bytes == 0
    assert all(node.reason and node.predicted_seconds for node in (*spread.plan.nodes, *plain.plan.nodes))


@pytest.mark.parametrize("home", [0, 1])
def test_small_graphs_and_chains_stay_whole_on_the_least_busy_worker(home):
    x = square(8)
    for y in (branch(x) + branch(-x), branch(square(), depth=5)):
        assert set(Planned({"y": y}, home=device(home)).tasks()) == {home}


def test_branches_of_many_tiny_nodes_are_spread():
    def tangle(x):
        for _ in range(400):
            x = -x * opmesh.tanh(x)
        return x

    planned = Planned({"a": tangle(square(64, "p")), "b": tangle(square(64, "q"))})
    assert planned.tasks("Mul").count(1) == 400 and planned.plan.moved_bytes == 0


def test_cheap_work_on_a_large_tensor_is_not_worth_sending_it():
    x = -square(4096)
    assert set(Planned({"a": opmesh.reduce_sum(x), "b": opmesh.reduce_max(x)}).tasks()) == {0}


@pytest.mark.parametrize(("batch", "tasks"), [(1, {0}), (4096, {0, 1})])
def test_the_fed_shapes_count(batch, tasks):
    x, weights = opmesh.placeholder(opmesh.float32, [None, 256], name="x"), opmesh.constant(np.eye(256, dtype="f4"))
    towers = {name: opmesh.reduce_sum(x @ weights @ weights @ weights) for name in "ab"}
    planned = Planned(towers, {x: np.zeros((batch, 256), "f4")})
    assert set(planned.tasks("MatMul")) == tasks and planned.plan.moved_bytes == 0
    with fails("INVALID_ARGUMENT", "takes the shape"):
        Planned(towers, {x: np.zeros(3, "f4")})


@pytest.mark.parametrize(("trips", "tasks"), [(10, [0, 0]), (10**8, [0, 1])])
def test_loops_weigh_as_many_iterations_as_their_bounds_give(trips, tasks):
    n = opmesh.placeholder(opmesh.int32, [], name="n")
    for planned in (
        Planned({"a": counting(trips), "b": counting(trips + 1)}),
        Planned({"a": counting(n), "b": counting(n + 1)}, {n: trips}),
    ):
        assert sorted([*planned.tasks("While"), *planned.tasks("StatelessWhile")]) == tasks


def test_a_condition_weighs_as_its_heavier_branch():
    x, flag = square(), opmesh.placeholder(opmesh.bool, [], name="flag")
    either = {name: opmesh.cond(flag, lambda: branch(x), lambda: opmesh.constant(0.0)) for name in "ab"}
    assert set(Planned(either).tasks()) == {0, 1}


def test_the_declared_shapes_of_variables_count_but_their_state_stays_at_home():
    weights = [opmesh.Variable(opmesh.zeros([1024, 1024]), name=name) for name in "vw"]
    planned = Planned({name: branch(each + 0.0) for name, each in zip("ab", weights, strict=True)}, home=device(1))
    assert planned.tasks("VarHandleOp") == planned.tasks("ReadVariableOp") == [1, 1]
    assert set(planned.tasks("MatMul")) == {0, 1}


@pytest.mark.parametrize(("seed", "tasks"), [(None, [0, 1]), (7, [0, 0])])
def test_a_seeded_op_stays_with_its_counter(seed, tasks):
    planned = Planned({name: branch(opmesh.random_uniform([1024, 1024], seed=seed)) for name in "ab"})
    assert sorted(planned.tasks("RandomUniform")) == tasks


def test_requests_and_colocation_hold():
    x = square()
    with opmesh.device("/task:2"):
        asked = [branch(x), branch(-x)]
    first = x @ x
    with opmesh.colocate_with(first):
        second = -x @ x
    planned = Planned({"a": asked[0], "b": asked[1], "c": first, "d": second}, cluster=[{}] * 4)
    assert planned.tasks("MatMul")[:4] == [2] * 4
    assert planned.tasks("MatMul")[4] == planned.tasks("MatMul")[5] != 2


@pytest.mark.parametrize(("request_", "tasks"), [("/cpu:0", {0, 1}), ("/gpu:0", {0})])
def test_a_partial_request_leaves_a_choice_and_one_that_fails_gets_the_default_device(request_, tasks):
    x = square()
    with opmesh.device(request_):
        fetches = {"a": branch(x), "b": branch(-x)}
    assert set(Planned(fetches, home=device(1)).tasks("MatMul")) == tasks


def test_a_small_graph_joins_the_node_that_asks_for_a_device():
    x = square(2) + 1.0
    with opmesh.device("/task:1"):
        y = -x
    assert set(Planned({"y": y * 2.0}).tasks()) == {1}


def test_a_heavy_chain_goes_to_a_much_faster_device():
    assert set(Planned({"y": branch(square())}, cluster=[{"num_cores": 1}, {"num_cores": 16}]).tasks()) == {1}
    assert set(Planned({"y": branch(square())}, cluster=[{"frequency": 2900}, {"frequency": 3000}]).tasks()) == {0}


def test_a_device_without_the_memory_is_passed_over():
    planned = Planned({"y": branch(square())}, cluster=[{"memory_size": MB}, {}])
    assert set(planned.tasks("MatMul")) == {1} and not planned.plan.warnings
    assert "memory" in next(node.reason for node in planned.plan.nodes if node.op == "MatMul")
    (warning,) = Planned({"y": branch(square())}, cluster=[{"memory_size": MB}] * 2).plan.warnings
    assert "memory" in warning


@pytest.mark.parametrize("hold", [opmesh.constant, opmesh.Variable])
def test_weights_that_fit_on_no_one_device_are_divided(hold):
    y = opmesh.placeholder(opmesh.float32, [1, 512], name="x")
    for at in range(6):
        y = y @ hold(np.full((512, 512), at, "f4"))
    planned = Planned({"y": y}, cluster=[{"memory_size": 9 * MB // 2}] * 3)
    held = planned.tasks("Const" if hold is opmesh.constant else "VarHandleOp")
    assert max(map(held.count, range(3))) <= 4
    assert hold is opmesh.Variable or not planned.plan.warnings
