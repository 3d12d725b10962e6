import numpy as np
import pytest

from tests.support.errors import fails
from tests.support.ops import run_op

INDICES, SHAPE = np.int64([[2, 1], [0, 2], [2, 0]]), np.int64([4, 3])


def test_filling_empty_rows_keeps_the_order_within_a_row():
    outputs = run_op("SparseFillEmptyRows", INDICES, ["a", "b", "c"], SHAPE, "-")
    assert [output.tolist() for output in outputs] == [
        [[0, 2], [1, 0], [2, 1], [2, 0], [3, 0]],
        [b"b", b"-", b"a", b"c", b"-"],
        [False, True, False, True],
        [2, 0, 3],
    ]
    with fails("INVALID_ARGUMENT", "index 2"):
        run_op("SparseFillEmptyRows", INDICES, [1, 2, 3], np.int64([2, 3]), 0)


def test_reshape():
    indices, shape = run_op("SparseReshape", INDICES, SHAPE, np.int64([-1, 6]))
    assert (indices.tolist(), shape.tolist()) == ([[1, 1], [0, 2], [1, 0]], [2, 6])


@pytest.mark.parametrize("shape", [[5, -1], [-1, -1], [-2, -6], [13]])
def test_reshape_keeps_the_size(shape):
    with fails("INVALID_ARGUMENT", "cannot become"):
        run_op("SparseReshape", INDICES, SHAPE, np.int64(shape))
