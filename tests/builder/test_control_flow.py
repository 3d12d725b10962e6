import pytest

import opmesh

n = opmesh.placeholder("int32", [], name="n")


def called(result, attr):
    """The node that gives `result`, and the function that its attribute names."""
    graph = opmesh.Graph(result)
    message = graph.to_graph_def()
    node = next(node for node in message.node if node.name == graph.name_of(result.op))
    return node, next(each for each in message.library.function if each.signature.name == node.attr[attr].func.name)


def test_captures_are_carried_through_a_pure_loop():
    node, body = called(opmesh.while_loop(lambda i: i < n, lambda i: i * i, 2), "body")
    assert (node.op, list(node.input)) == ("StatelessWhile", ["const", "n"])
    assert [argument.name for argument in body.signature.input_arg] == ["arg", "arg_1"]
    assert dict(body.ret) == {"result_0": "mul:z:0", "result_1": "arg_1"}
    assert not body.signature.is_stateful


def test_work_on_outer_tensors_stays_in_its_branch():
    node, branch = called(opmesh.cond(n != 0, lambda: n // n, lambda: 0), "then_branch")
    assert (node.op, [each.op for each in branch.node_def]) == ("StatelessIf", ["FloorDiv"])


def test_effects_are_chained_and_unused_reads_are_dropped():
    first, second = opmesh.Variable(0), opmesh.Variable(0)

    def step(i):
        before = first.read()
        first.assign(i)
        second.assign_add(i)
        return before

    node, body = called(opmesh.while_loop(lambda i: i < n, step, 0), "body")
    waits = {each.name: [name for name in each.input if name.startswith("^")] for each in body.node_def}
    assert waits == {"read": [], "assign": ["^read"], "assign_add": ["^assign"]}
    assert (node.op, list(body.control_ret.values())) == ("While", ["assign_add"])


def test_function_runs_on_the_device_of_its_node():
    with opmesh.device("/task:1"):
        node, body = called(opmesh.while_loop(lambda i: i < n, lambda i: i + 1, 0), "body")
    assert (node.device, {each.device for each in body.node_def}) == ("/task:1", {""})


def test_shapes_widen_until_they_hold_for_every_iteration():
    def step(grows, lags, fixed):
        return opmesh.concat([grows, fixed]), grows, fixed

    start = opmesh.zeros([1, 2])
    results = opmesh.while_loop(lambda *_: True, step, [start] * 3, maximum_iterations=3)
    assert [result.shape for result in results] == [(None, 2), (None, 2), (1, 2)]


def test_lone_variable_need_not_be_returned_in_a_tuple():
    (result,) = opmesh.while_loop(lambda i: i < n, lambda i: i + 1, (0,))
    assert result.dtype is opmesh.int32


def test_literal_takes_the_dtype_of_the_other_branch():
    result = opmesh.cond(n > 0, lambda: 0, lambda: opmesh.zeros([2], "float64"))
    assert (result.dtype, result.shape) == (opmesh.float64, None)


def escaped():
    inner = []
    opmesh.cond(n > 0, lambda: inner.append(n + 1), lambda: None)
    return inner[0]


def loop(body, loop_vars=(0, 0)):
    return opmesh.while_loop(lambda *_: n > 0, body, loop_vars)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: loop(lambda i, total: (i, total / 2)), "total enters as int32, but the body returns float64.*cast"),
        (lambda: loop(lambda state: {"sum": 0.5}, {"sum": 0}), r"state\['sum'\] enters as int32.*float32"),
        (lambda: loop(lambda i, total: i), r"are \(int32, int32\), but the body returns int32"),
        (lambda: loop(lambda i: None, 0), "the body returns None"),
        (lambda: loop(lambda i: i), r"takes \(i\), but is called with 2 arguments"),
        (lambda: loop(lambda: (), ()), "no loop variables"),
        (lambda: loop(lambda i, j: (i, opmesh.Variable(0))), "cannot be made inside the body of while_loop"),
        (lambda: opmesh.while_loop(lambda i: i, lambda i: i, 0), "condition of while_loop takes bools"),
        (lambda: opmesh.cond([True, False], lambda: 1, lambda: 2), "must be a scalar.*reduce_all"),
        (lambda: opmesh.cond(n > 0, n, lambda: 2), "wrap it in a lambda"),
        (lambda: opmesh.cond(n > 0, lambda: (n, n), lambda: n), r"\(int32, int32\), but false_fn returns int32"),
        (lambda: opmesh.cond(n > 0, lambda: [n], lambda: [n / 2]), r"result\[0\] .* int32 from true_fn but float64"),
        (lambda: escaped() + 1, "made inside true_fn of cond and is used outside"),
        (lambda: opmesh.Graph(escaped()), "used outside"),
        (lambda: opmesh.cond(n > 0, escaped, lambda: 0), "used outside"),
    ],
)
def test_mistake_is_explained_and_leaves_no_scope_open(mistake, message):
    with pytest.raises(opmesh.Error, match=message):
        mistake()
    assert opmesh.Graph(y=-n).to_graph_def().node[-1].name == "y"
