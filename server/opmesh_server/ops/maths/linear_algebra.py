"""Inverses, determinants and linear systems, for square matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from opmesh._dtypes import Shape
from opmesh._errors import invalid
from opmesh_server.ops.core.definition import Kernel, OpDef, Operator, ShapeRule
from opmesh_server.ops.core.shapes import same_as
from opmesh_server.ops.core.signature import COMPLEX, Types
from opmesh_server.ops.maths.blockwise import blockwise_op
from opmesh_server.ops.maths.checks import require_min_rank, require_same_shape
from opmesh_server.values.tensors import Array, Tensor


def _solve(matrices: Array, right: Array) -> Tensor:
    require_same_shape(matrices.shape[1:-1], right.shape[1:-1], "the rows of its matrices and of its right-hand sides")
    return np.linalg.solve(matrices, right)


def _run(function: Kernel, op: Operator, matrices: Array, *rest: Array) -> Tensor:
    require_min_rank(matrices.shape[1:], 2, "input")
    require_same_shape(matrices.shape[-2:-1], matrices.shape[-1:], "the rows and the columns of its matrices")
    try:
        return function(matrices.mT.conj() if op.attrs.get("adjoint") else matrices, *rest)
    except np.linalg.LinAlgError:
        raise invalid("its matrix has no inverse", "give it one of full rank") from None


def _batch_shape(op: Operator) -> list[Shape]:
    shape = op.inputs[0].shape
    return [shape and shape[:-2]]


def _matrix_op(op_type: str, inputs: str, function: Callable[..., Tensor], shape: ShapeRule, **attrs: bool) -> OpDef:
    return blockwise_op(
        op_type,
        inputs,
        "output: T",
        attrs={"T": Types.of("float32", "float64") | COMPLEX, **attrs},
        create=lambda op: partial(_run, function, op),
        infer_shape=shape,
    )


OPS = (
    _matrix_op("MatrixInverse", "input: T", np.linalg.inv, same_as("input"), adjoint=False),
    _matrix_op("MatrixDeterminant", "input: T", np.linalg.det, _batch_shape),
    _matrix_op("MatrixSolve", "matrix: T, rhs: T", _solve, same_as("rhs"), adjoint=False),
)
