"""TensorFlow's own Session against a real cluster. Where both can, TensorFlow's own server must pass the same test."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.client.timeline import Timeline

import opmesh
from tests.support.processes import are_idle, wait_until
from tests.support.relay import Relay

v1 = tf.compat.v1


@pytest.fixture(scope="module")
def cluster():
    with opmesh.local(workers={"ps": 1, "worker": 2}, tensorflow=True) as client:
        yield client


@pytest.fixture(scope="module")
def reference():
    return tf.distribute.Server.create_local_server()


@pytest.fixture(params=["opmesh", "tensorflow"])
def target(request, cluster, reference):
    target = cluster.tensorflow_target if request.param == "opmesh" else reference.target
    v1.Session.reset(target)
    return target


@pytest.fixture
def ours(cluster):
    v1.Session.reset(cluster.tensorflow_target)
    return cluster.tensorflow_target


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def endless():
    return tf.while_loop(lambda x: x >= 0.0, lambda x: (x * 0.5,), (1.0,))[0]


def test_runs_on_a_graph_that_grows(target):
    x, words = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.string)
    with v1.Session(target) as session:
        np.testing.assert_array_equal(session.run(x * 2, {x: [1, 2]}), np.float32([2, 4]), strict=True)
        joined = tf.strings.reduce_join(words, separator="+")
        assert session.run([joined, joined], {words: [b"a\0", b"", "é"]}) == [b"a\0++\xc3\xa9"] * 2
        total = tf.while_loop(lambda i, total: i < 5, lambda i, total: (i + 1, total + x), (0, x))[1]
        assert session.run({"total": tf.function(tf.square)(total)}, {x: [1]})["total"] == [36]
        assert session.run(-x, {x: []}).shape == (0,)
        large = np.arange(3_000_000, dtype=np.float32)
        np.testing.assert_array_equal(session.run(x + 1, {x: large}), large + 1)


@pytest.mark.parametrize("use_resource", [True, False])
def test_variables_outlive_their_session_until_a_reset(target, use_resource):
    counter = v1.Variable(1, use_resource=use_resource)
    with v1.container("kept"):
        kept = v1.Variable(7, use_resource=use_resource)
    with v1.Session(target) as session:
        session.run(v1.global_variables_initializer())
        assert session.run(counter.assign_add(2)) == 3
    isolated = v1.Session(target, config=v1.ConfigProto(isolate_session_state=True))
    with pytest.raises(tf.errors.FailedPreconditionError):
        isolated.run(counter)
    session = v1.Session(target)
    assert session.run(counter) == 3

    v1.Session.reset(target)
    with pytest.raises(tf.errors.AbortedError):
        session.run(counter)
    with v1.Session(target) as session:
        assert session.run([v1.is_variable_initialized(counter), kept]) == [False, 7]
    v1.Session.reset(target, ["kept"])
    assert not v1.Session(target).run(v1.is_variable_initialized(kept))


def test_iterators_and_seeded_draws_belong_to_one_session(target):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
    iterator = v1.data.make_initializable_iterator(tf.data.Dataset.from_tensor_slices(["b", "c"]).map(table.lookup))
    element, draw = iterator.get_next(), tf.random.uniform([], seed=1)
    first, second = v1.Session(target), v1.Session(target)
    for session in (first, second):
        session.run(v1.tables_initializer())
        session.run(iterator.initializer)
    assert [session.run(element) for session in (first, second, first)] == [2, 2, 0]
    assert first.run(draw) == second.run(draw) != first.run(draw)
    with pytest.raises(tf.errors.OutOfRangeError):
        first.run(element)


def test_errors_have_their_class_and_their_node(target):
    x = v1.placeholder(tf.int32, [], name="scope/x")
    quotient, unset = tf.raw_ops.FloorDiv(x=1, y=x), tf.Variable(0).read_value()
    checked = tf.raw_ops.Assert(condition=x > 0, data=[tf.eye(2)], summarize=4)
    with v1.Session(target) as session:
        for fetch, feeds, kind, op in (
            (quotient, {}, tf.errors.InvalidArgumentError, x.op),
            (quotient, {x: 0}, tf.errors.InvalidArgumentError, quotient.op),
            (unset, {}, tf.errors.FailedPreconditionError, unset.op.inputs[0].op),
            (checked, {x: 0}, tf.errors.InvalidArgumentError, checked),
        ):
            with pytest.raises(kind) as raised:
                session.run(fetch, feeds)
            assert raised.value.op is op or (fetch is checked and "localhost" in target)
        assert session.run(quotient, {x: 1}) == 1


def test_error_inside_a_function_is_attached_to_its_caller(ours):
    called = tf.function(lambda x: 1 // x)(tf.constant(0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="floordiv") as raised:
        v1.Session(ours).run(called)
    assert raised.value.op is called.op


def test_unknown_op_fails_only_the_runs_that_need_it(ours):
    one = tf.constant(1)
    with v1.Session(ours) as session:
        session.run(one)
        with pytest.raises(tf.errors.UnimplementedError, match="PyFunc"):
            session.run(v1.py_func(lambda: 1, [], tf.int64))
        assert session.run(one + 1) == 2


def test_devices_and_step_statistics(ours):
    with tf.device("/job:ps"):
        weight = tf.Variable(3.0)
    with tf.device("/job:worker/task:1"):
        product = tf.multiply(weight, 2.0, name="product")
    metadata = v1.RunMetadata()
    with v1.Session(ours) as session:
        names = [device.name for device in session.list_devices()]
        session.run(weight.initializer)
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        assert session.run(product, options=options, run_metadata=metadata) == 6
    assert names == [
        f"/job:{job}/replica:0/task:{n}/device:CPU:0" for job, n in (("ps", 0), ("worker", 0), ("worker", 1))
    ]
    ran_on = {node.node_name: each.device for each in metadata.step_stats.dev_stats for node in each.node_stats}
    assert (ran_on[weight.op.name], ran_on["product"]) == (names[0], names[2])
    events = json.loads(Timeline(metadata.step_stats).generate_chrome_trace_format())["traceEvents"]
    assert "Mul" in [event["name"] for event in events if event["ph"] == "X"]


def test_missing_device_is_an_error_unless_placement_is_soft(target):
    with tf.device("/device:GPU:7"):
        x = tf.constant(1) + 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="GPU:7"):
        v1.Session(target, config=v1.ConfigProto()).run(x)
    assert v1.Session(target, config=v1.ConfigProto(allow_soft_placement=True)).run(x) == 2


@pytest.mark.parametrize("device", ["/job:nowhere", "/task:5", "/replica:3/device:GPU:0"])
@pytest.mark.parametrize("is_soft", [False, True])
def test_missing_task_is_an_error(target, device, is_soft):
    with tf.device(device):
        x = tf.constant(1) + 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=device.split("/")[1]):
        v1.Session(target, config=v1.ConfigProto(allow_soft_placement=is_soft)).run(x)


def test_soft_placement_keeps_the_task(ours):
    x = v1.placeholder(tf.float32, [])
    with tf.device("/job:worker/task:1/device:GPU:0"):
        product = tf.multiply(x, 2.0, name="product")
    metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
    with v1.Session(ours, config=v1.ConfigProto(allow_soft_placement=True)) as session:
        assert session.run(product, {x: 3}, options, metadata) == 6
    ran_on = {node.node_name: each.device for each in metadata.step_stats.dev_stats for node in each.node_stats}
    assert ran_on["product"] == "/job:worker/replica:0/task:1/device:CPU:0"


def test_callables(target):
    x, y = v1.placeholder(tf.int32, []), v1.placeholder(tf.int32, [])
    difference, quotient = x - y, x // y
    with v1.Session(target) as session:
        assert session.make_callable(difference, [x, y])(5, 3) == 2
        options = CallableOptions(feed=[y.name, x.name], fetch=[quotient.name, difference.name])
        call = session._make_callable_from_options(options)
        assert call(np.int32(2), np.int32(7)) == [3, 5]
        with pytest.raises(tf.errors.InvalidArgumentError):
            call(np.int32(0), np.int32(7))
        del call


def test_partial_run_runs_each_node_once(target):
    a, b, counter = v1.placeholder(tf.float32, []), v1.placeholder(tf.float32, []), tf.Variable(0.0)
    with tf.control_dependencies([counter.assign_add(a, read_value=False)]):
        noise = tf.random.uniform([])
        first, second = a + noise, b + noise + counter.read_value()
    with v1.Session(target) as session:
        session.run(counter.initializer)
        handle = session.partial_run_setup([first, second], [a, b])
        drawn = session.partial_run(handle, first, {a: 1}) - 1
        assert session.partial_run(handle, second, {b: 10}) == pytest.approx(11 + drawn)
        assert session.run(counter) == 1
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.partial_run(handle, second)
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.partial_run(session.partial_run_setup([second], [a, b]), second, {a: 1})


def test_partial_run_of_a_loop_and_then_of_its_gradient(target):
    x, slope = v1.placeholder(tf.float32, []), v1.placeholder(tf.float32, [])
    cube = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))[1]
    (gradient,) = tf.gradients(cube, x, slope)
    with v1.Session(target) as session:
        handle = session.partial_run_setup([cube, gradient], [x, slope])
        assert session.partial_run(handle, cube, {x: 2}) == 8
        assert session.partial_run(handle, gradient, {slope: 10}) == 120


def test_timeouts_and_close_stop_the_work(cluster, ours):
    loop, pids = endless(), [worker.pid for worker in cluster.workers()]
    session = v1.Session(ours)
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(loop, options=v1.RunOptions(timeout_in_ms=300))
    call = session._make_callable_from_options(CallableOptions(fetch=[loop.name], run_options={"timeout_in_ms": 300}))
    with pytest.raises(tf.errors.DeadlineExceededError):
        call()
    del call
    wait_until(lambda: are_idle(pids))
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(session.run, loop)
        wait_until(lambda: not are_idle(pids))
        session.close()
        assert isinstance(running.exception(), tf.errors.CancelledError)
    wait_until(lambda: are_idle(pids))


def test_request_whose_reply_is_lost_is_not_run_again(ours):
    counter = tf.Variable(0)
    step = tf.strings.join(["counted ", tf.as_string(counter.assign_add(1))])
    with Relay(ours.removeprefix("grpc://")) as relay, v1.Session(f"grpc://{relay.address}") as session:
        session.run(counter.initializer)
        relay.cut_at_reply(b"counted 1")
        assert [session.run(step), session.run(step)] == [b"counted 1", b"counted 2"]
        assert relay.cuts == 1


def test_cluster_with_a_token_refuses_them_on_its_main_port(cluster):
    with pytest.raises(tf.errors.UnauthenticatedError, match="--tensorflow-listen"):
        v1.Session(f"grpc://{cluster.address}").run(tf.constant(1))


def test_state_on_a_killed_worker_is_reported_lost(cluster, ours):
    """The last, since it leaves the cluster without that worker."""
    with tf.device("/job:ps"):
        weight = tf.Variable(3.0)
    with v1.Session(ours) as session:
        session.run(weight.initializer)
        os.kill(cluster.workers()[0].pid, signal.SIGKILL)
        wait_until(lambda: len(cluster.workers()) == 2)
        with pytest.raises(tf.errors.AbortedError, match="state was lost"):
            session.run(weight)
