import numpy as np
import pytest

import opmesh
from opmesh_server.catalog import FACTORY
from opmesh_server.ops.core.factory import OperatorFactory
from opmesh_server.ops.core.formats import stop_formats
from opmesh_server.placement.formats import spread_formats
from tests.support.programs import checked

X = opmesh.placeholder(opmesh.float32, [2, 2, 2, 2], name="x")
FLAG = opmesh.placeholder(opmesh.bool, [], name="flag")
PERM = opmesh.placeholder(opmesh.int32, [4], name="perm")


def op(op_type, *inputs, name=None, **attrs):
    return opmesh.call_op(op_type, inputs, opmesh.float32, attrs, name)


def pool(x, label, name=None):
    return op("MaxPool", x, name=name, ksize=[1] * 4, strides=[1] * 4, padding="SAME", data_format=label)


def spread(*fetches, **options):
    """The formats of `X` and of the fetches, and the warnings."""
    program = checked(list(fetches), [X, FLAG, PERM])
    formats, warnings = spread_formats(program, FACTORY, **options)
    return [formats[slot] for slot in (0, *program.results)], warnings


def test_a_format_spreads_both_ways_but_not_to_filters_scalars_or_vectors():
    weights, scale, row = (opmesh.constant(np.ones(shape, np.float32)) for shape in ((1, 1, 2, 2), (), (2,)))
    sibling = opmesh.exp(X)
    y = op("Conv2D", X * scale, weights, strides=[1] * 4, padding="SAME", data_format="NCHW") + row
    assert spread(y, sibling, weights, scale, row) == (["NCHW", "NCHW", "NCHW", "ND", "ND", "ND"], [])


def test_the_first_format_stays_and_the_warning_names_both_anchors():
    between = opmesh.tanh(pool(X, "NCHW", "first"))
    formats, (warning,) = spread(between, op("BiasAdd", between, [1.0, 2.0], name="second"))
    assert formats == ["NCHW", "NCHW", "NHWC"]
    assert "NCHW for node 'first' (MaxPool) is taken as NHWC by node 'second' (BiasAdd)" in warning
    assert "[0, 2, 3, 1]" in warning


def test_formats_may_meet_at_a_third_node():
    other = opmesh.zeros([2, 2, 2, 2], opmesh.float32)
    (warning,) = spread(op("AddV2", pool(X, "NCHW", "a"), pool(other, "NHWC", "b"), name="sum"))[1]
    assert all(part in warning for part in ("'a'", "'b'", "meet at node 'sum'", "[0, 3, 1, 2]"))


@pytest.mark.parametrize(
    ("between", "label"),
    [
        (lambda x: op("Transpose", x, [0, 2, 3, 1]), "NHWC"),
        (lambda x: op("Transpose", x, [0, 1, 2, 3]), "NCHW"),
        (lambda x: op("Transpose", x, [0, 3, 1, 2]), "ND"),
        (lambda x: op("Transpose", x, PERM), "ND"),
        (lambda x: op("Reshape", x, [4, 1, 2, 2]), "ND"),
        (lambda x: op("Reshape", x, [-1, 2, 2, 2]), "NCHW"),
        (lambda x: op("BatchMatMulV2", x, x), "ND"),
        (lambda x: op("Einsum", x, equation="nchw->nhwc"), "ND"),
        (lambda x: op("ExpandDims", op("Sum", x, 1), 3), "ND"),
        (lambda x: op("Sum", x, [2, 3], keep_dims=True), "NCHW"),
        (lambda x: op("Pad", x, [[0, 1]] * 4), "NCHW"),
        (lambda x: op("ConcatV2", x, x, 1), "NCHW"),
        (lambda x: op("Split", 1, x, num_split=1), "NCHW"),
        (lambda x: op("GatherV2", x, [1, 0], 1), "NCHW"),
        (lambda x: x[:, :1], "NCHW"),
        (lambda x: x[:, 0, ..., None], "ND"),
    ],
)
def test_what_passes_a_format_on(between, label):
    assert spread(between(pool(X, "NCHW"))) == (["NCHW", label], [])


def test_a_transpose_works_backwards_and_settles_a_conflict():
    assert spread(pool(op("Transpose", X, [0, 3, 1, 2]), "NCHW")) == (["NHWC", "NCHW"], [])
    assert spread(pool(op("Transpose", pool(X, "NCHW"), [0, 2, 3, 1]), "NHWC"))[1] == []


def test_tensors_that_only_travel_together_keep_their_own_formats():
    images = [pool(X, "NCHW"), opmesh.zeros([2, 2, 2, 2], opmesh.float32)]
    assert spread(*opmesh.call_op("IdentityN", images, [opmesh.float32] * 2))[0] == ["NCHW", "NCHW", "ND"]
    assert spread(*opmesh.while_loop(lambda a, b: FLAG, lambda a, b: (-a, -b), images))[0] == ["NCHW", "NCHW", "ND"]


def test_a_format_leaves_a_loop_on_both_sides():
    (y,) = opmesh.while_loop(lambda x: FLAG, lambda x: [pool(x, "NCHW")], [X])
    assert spread(y) == (["NCHW", "NCHW"], [])


def test_a_conflict_is_found_across_a_branch():
    source = pool(X, "NCHW", "outer")
    (warning,) = spread(opmesh.cond(FLAG, lambda: pool(source, "NHWC", "inner"), lambda: source))[1]
    assert "'outer'" in warning and "/inner'" in warning


def test_the_default_format_goes_only_where_no_anchor_reaches():
    assert spread(-X) == (["ND", "ND"], [])
    assert spread(-X, default="NHWC") == (["NHWC", "NHWC"], [])
    assert spread(pool(X, "NCHW"), default="NHWC") == (["NCHW", "NCHW"], [])


def test_an_operators_own_rule_wins_over_the_table_which_wins_over_the_default():
    program = checked([op("BatchMatMulV2", pool(X, "NCHW"), X)], [X])
    anchor, product = (step.op for step in program.steps)
    assert spread_formats(program, FACTORY).formats[-1] == "ND"
    bare = OperatorFactory()
    anchor.infer_format = anchor.definition.infer_format
    assert spread_formats(program, bare).formats[-1] == "NCHW"
    product.infer_format = stop_formats
    assert spread_formats(program, bare).formats[-1] == "ND"
