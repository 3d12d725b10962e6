import numpy as np
import pytest

from opmesh import LoDTensor
from opmesh._model import read_model
from opmesh_server.compat.paddle import import_paddle
from tests.support.errors import fails
from tests.support.paddle import Program, affine

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ROWS = LoDTensor(np.float32([[1], [3], [8]]), [[0, 1, 3], [0, 2, 2, 3]])


@pytest.fixture
def run(client, tmp_path):
    def run_program(main, *fetches, **feeds):
        with client.load(main.save(tmp_path, *fetches)) as model:
            return list(model.run(feeds).values())

    return run_program


def counting(fill_body):
    """A program that runs a block for each `i` below the input `n`."""
    main = Program()
    main.feed("n", "int64", [1])
    main.fill("i", 0)
    main.op("less_than", "go", X="i", Y="n")
    fill_body(main, body := main.block())
    body.op("increment", "i", X="i", step=1.0)
    body.op("less_than", "go", X="i", Y="n")
    main.op("while", Condition="go", sub_block=body)
    return main


def swapping(main, body):
    main.fill("a", 1)
    main.fill("b", 2)
    body.declare("kept", "int64", [1])
    for target, source in (("kept", "a"), ("a", "b"), ("b", "kept")):
        body.op("assign", target, X=source)


def test_parameters_are_matched_by_sorted_name_and_lod_is_kept(client, tmp_path):
    with client.load(affine(tmp_path)) as model:
        y = model.run({"x": LoDTensor(np.float32([[1, 2], [3, 4]]), [[0, 1, 2]])})["y"]
    assert (y.values.tolist(), [*map(list, y.lod)]) == ([[11, 202], [31, 402]], [[0, 1, 2]])


@pytest.mark.parametrize(("n", "expected"), [(0, [[1], [2]]), (3, [[2], [1]])])
def test_a_loop_overwrites_outer_variables(run, n, expected):
    assert np.array(run(counting(swapping), "a", "b", n=[n])).tolist() == expected


def test_a_loop_over_counters_can_be_compiled(client, tmp_path):
    model = import_paddle(read_model(counting(swapping).save(tmp_path, "a"))).description
    (way,) = [node.execution for node in client.plan(model.graph).nodes if node.op == "BlockWhile"]
    assert "compiled once hot" in way


def test_a_variable_may_outgrow_the_shape_of_a_counter(run):
    def growing(main, body):
        main.fill("seen", 7)
        body.op("concat", "seen", X="seen i", axis=0)

    assert run(counting(growing), "seen", n=[3])[0].tolist() == [7, 0, 1, 2]


def test_a_local_array_begins_each_iteration_empty_and_an_outer_one_does_not(run):
    def collecting(main, body):
        main.declare("outer", is_array=True)
        body.declare("local", is_array=True)
        body.op("lod_array_length", "length", X="local")
        body.op("write_to_array", "local", X="i", I="length")
        body.op("lod_array_length", "length", X="local")
        body.op("write_to_array", "outer", X="length", I="i")

    def program():
        main = counting(collecting)
        main.op("tensor_array_to_tensor", "all", X="outer", axis=0)
        return main

    assert run(program(), "all", n=[3])[0].tolist() == [1, 1, 1]
    with fails("INVALID_ARGUMENT", "tensor_array_to_tensor", "list of 0"):
        run(program(), "all", n=[0])


@pytest.mark.parametrize(("flag", "expected"), [(True, [5, 5]), (False, [6])])
def test_branches_give_values_of_different_shapes(run, flag, expected):
    main = Program()
    main.feed("flag", "bool", [1])
    main.op("logical_not", "other", X="flag")
    for condition, name, value, size in (("flag", "yes", 5, 2), ("other", "no", 6, 1)):
        (branch := main.block()).fill(name, value, shape=[size])
        main.op("conditional_block", Cond=condition, sub_block=branch, is_scalar_condition=True)
    main.op("cast", "mask", X="flag", out_dtype=2)
    main.op("select_input", "y", X="no yes", Mask="mask")
    assert run(main, "y", flag=[flag])[0].tolist() == expected


def on_x(op_type, **arguments):
    main = Program()
    main.feed("x", "float32", [-1, 3])
    main.feed("k", "int32", [1])
    main.parameter("pair", np.float32([10, 20]))
    main.op(op_type, "y", **arguments)
    return main


@pytest.mark.parametrize(
    ("op_type", "arguments", "expected"),
    [
        ("elementwise_add", {"X": "x", "Y": "pair", "axis": 0}, [[10, 11, 12], [23, 24, 25]]),
        ("scale", {"X": "x", "ScaleTensor": "k", "bias": 1.0, "bias_after_scale": False}, -X - 1),
        ("reshape2", {"X": "x", "ShapeTensor": "k"}, X.ravel()),
        ("reshape2", {"X": "x", "shape": [0, 1, -1]}, X[:, None]),
        ("slice", {"Input": "x", "axes": [1], "StartsTensor": "k", "ends": [0], "decrease_axis": [1]}, X[:, -1]),
        ("slice", {"Input": "x", "axes": [1], "starts": [0], "EndsTensorList": "k"}, X[:, :-1]),
        ("concat", {"X": "x x", "AxisTensor": "k"}, np.hstack([X, X])),
        ("squeeze2", {"X": "x", "axes": [0, 1]}, X),
        ("flatten_contiguous_range", {"X": "x", "start_axis": 0, "stop_axis": -1}, X.ravel()),
        ("matmul", {"X": "pair", "Y": "x", "alpha": 0.5}, [30, 45, 60]),
        ("matmul_v2", {"X": "x", "Y": "x", "trans_y": True}, X @ X.T),
        ("reduce_mean", {"X": "x", "dim": [], "keep_dim": True}, [[2.5]]),
        ("dropout", {"X": "x", "is_test": True, "dropout_prob": 0.5}, X / 2),
    ],
)
def test_op(run, op_type, arguments, expected):
    (y,) = run(on_x(op_type, **arguments), "y", x=X, k=[-1])
    np.testing.assert_array_equal(y, np.float32(expected), strict=True)


def on_rows(op_type, **arguments):
    main = Program()
    main.feed("x", "float32", [-1, 1], lod_level=2)
    main.op(op_type, "y", **{"X": "x", **arguments})
    return main


@pytest.mark.parametrize(
    ("op_type", "arguments", "values", "lod"),
    [
        *(
            ("sequence_pool", {"pooltype": kind, "pad_value": -1.0}, [first, -1, 8], [[0, 1, 3]])
            for kind, first in {"SUM": 4, "AVERAGE": 2, "SQRT": 8**0.5, "MAX": 3, "FIRST": 1, "LAST": 3}.items()
        ),
        ("sequence_softmax", {}, [0.119203, 0.880797, 1], ROWS.lod),
        ("concat", {"X": "x x", "axis": 0}, [1, 3, 8] * 2, [[0, 1, 3, 4, 6], [0, 2, 2, 3, 5, 5, 6]]),
        ("split", {"axis": 0, "num": 1}, [1, 3, 8], []),
    ],
)
def test_lod(run, op_type, arguments, values, lod):
    (y,) = run(on_rows(op_type, **arguments), "y", x=ROWS)
    assert [*map(list, getattr(y, "lod", []))] == lod
    np.testing.assert_allclose(getattr(y, "values", y).ravel(), values, rtol=1e-5)


def test_a_sequence_op_needs_a_lod(run):
    with fails("INVALID_ARGUMENT", "sequence_pool_1", "no LoD"):
        run(on_rows("sequence_pool"), "y", x=ROWS.values)


@pytest.mark.parametrize(
    ("op_type", "arguments", "code", "cause"),
    [
        ("relu", {"X": "x", "Extra": "k"}, "UNIMPLEMENTED", "'Extra'"),
        ("relu", {"X": "nowhere"}, "INVALID_ARGUMENT", "'nowhere'"),
        ("relu", {}, "INVALID_ARGUMENT", "'X' is missing"),
        ("dropout", {"X": "x"}, "UNIMPLEMENTED", "training mode"),
        ("while", {"Condition": "k", "sub_block": 0}, "INVALID_ARGUMENT", "no block 0"),
        ("slice", {"Input": "x", "axes": [0, 1], "starts": [0], "ends": [1]}, "INVALID_ARGUMENT", "malformed"),
    ],
)
def test_an_op_that_cannot_be_translated_is_named(client, tmp_path, op_type, arguments, code, cause):
    with fails(code, f"{op_type}_2", cause):
        client.load(on_x(op_type, **arguments).save(tmp_path, "y"))


def test_one_error_lists_every_missing_op(client, tmp_path):
    main = counting(lambda main, body: body.op("warpctc"))
    main.op("beam_search")
    with fails("UNIMPLEMENTED", "beam_search, warpctc"):
        client.load(main.save(tmp_path, "i"))


def test_a_parameter_file_is_found_truncated_wherever_it_is_cut(tmp_path):
    files = read_model(affine(tmp_path))
    for size in range(len(files["model.pdiparams"])):
        with fails("DATA_LOSS", "'model.pdiparams' is truncated"):
            import_paddle(files | {"model.pdiparams": files["model.pdiparams"][:size]})


@pytest.mark.parametrize(
    ("name", "change", "code", "cause"),
    [
        ("model.pdiparams", None, "NOT_FOUND", "'model.pdiparams' is missing"),
        ("model.pdiparams", lambda content: content + b"more", "INVALID_ARGUMENT", "4 bytes follow"),
        ("model.pdmodel", lambda content: content[:-3], "INVALID_ARGUMENT", "truncated"),
        ("model.pdmodel", lambda content: b'{"base_code": {"magic": "pir"}}', "UNIMPLEMENTED", "Paddle 3"),
    ],
)
def test_a_damaged_model_is_explained(client, tmp_path, name, change, code, cause):
    path, file = affine(tmp_path), tmp_path / name
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with fails(code, cause):
        client.load(path)
