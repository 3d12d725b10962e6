"""Placement when only some workers have an op."""

import pytest

import opmesh
from opmesh.proto import DeviceProperties
from opmesh.v1.device_pb2 import WorkerInfo
from opmesh_server.coordinator.cluster import Member, Snapshot
from opmesh_server.coordinator.plans import PreparedGraph, RunKey
from opmesh_server.ops.plugins.declarations import declare
from opmesh_server.placement.assignment import assign
from opmesh_server.placement.pipelines import place_pipeline
from tests.support.errors import fails

A, B, NEWER_A = (
    declare(name, opmesh.define_op(inputs={"x": "int64"}, outputs={"y": "int64"}, attrs=attrs)(abs))
    for name, attrs in (("A", {}), ("B", {}), ("A", {"new": 1}))
)
ZERO = opmesh.constant(0, opmesh.int64)


def device(task):
    return f"/job:worker/replica:0/task:{task}/device:CPU:0"


def cluster(*ops_by_task):
    workers = [
        WorkerInfo(name=str(task), devices={device(task): DeviceProperties()}, ops=ops)
        for task, ops in enumerate(ops_by_task)
    ]
    return Snapshot({worker.name: Member(worker, channel=None, stub=None, hang_up=print) for worker in workers})


def call(op_type, x=ZERO):
    return opmesh.call_op(op_type, [x], opmesh.int64)


def placed(workers, pins=None, **fetches):
    prepared = PreparedGraph(opmesh.Graph(**fetches).SerializeToString(), "")
    program = prepared.program(RunKey((), tuple(fetches), ()), [], workers.factory)
    return assign(prepared.graph, program, workers.devices, pins or {})


def placed_pipeline(workers, dataset):
    return place_pipeline(PreparedGraph(dataset.SerializeToString(), "").pipeline(workers.factory), workers.devices)


def test_each_node_goes_where_its_op_is_and_takes_its_group_along():
    a = call("A")
    with opmesh.colocate_with(a):
        beside = -ZERO
    devices = placed(cluster([], [A], [B]), a=a, b=call("B", a), beside=beside, free=a + 1).devices
    assert [devices[name] for name in ("a", "b", "beside", "free")] == [*map(device, (1, 2, 1, 0))]


def test_a_loop_leaves_its_variable_for_an_op_in_a_nested_function():
    total = opmesh.Variable(ZERO, name="total")
    (loop,) = opmesh.while_loop(
        lambda n: n < total, lambda n: [opmesh.cond(n > 1, lambda: call("A", n), lambda: n)], [ZERO]
    )
    devices = placed(cluster([], [A]), result=loop).devices
    assert (devices["total/handle"], devices["while"]) == (device(0), device(1))


def test_state_that_cannot_move_to_the_op_is_an_error():
    total = opmesh.Variable(ZERO, name="total")
    with opmesh.colocate_with(total):
        y = call("A", total)
    with fails("FAILED_PRECONDITION", "open a new session"):
        placed(cluster([], [A]), {"total/handle": device(0)}, y=y)


def test_a_pipeline_needs_workers_with_all_its_ops():
    dataset = opmesh.Dataset.range(3).map(lambda x: call("A", x)).filter(lambda x: call("B", x) > 0)
    assert placed_pipeline(cluster([A], [A, B], [], [B, A]), dataset).devices == [device(1), device(3)]
    with fails("UNIMPLEMENTED", "A, B", "no one worker"):
        placed_pipeline(cluster([A], [B]), dataset)


@pytest.mark.parametrize(("ops", "tasks"), [(([A], [NEWER_A], [A]), [0, 2]), (([NEWER_A], [A]), [0])])
def test_of_two_declarations_the_earlier_workers_counts(ops, tasks):
    dataset = opmesh.Dataset.range(3).map(lambda x: call("A", x))
    assert placed_pipeline(cluster(*ops), dataset).devices == [*map(device, tasks)]


def test_checked_graphs_outlive_a_change_that_leaves_the_same_ops():
    assert cluster([A], [B]).factory is cluster([], [B, A]).factory is not cluster([A]).factory
