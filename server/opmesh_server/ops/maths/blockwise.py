"""Declares an op from its block kernel alone: a single element is a block of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opmesh_server.ops.core.definition import Kernel, OpDef, Operator, ShapeRule
from opmesh_server.ops.core.vectorizing import on_rows
from opmesh_server.values.tensors import Tensor


def blockwise_op(
    op_type: str,
    inputs: str,
    outputs: str,
    *,
    attrs: Mapping[str, object],
    create: Callable[[Operator], Kernel],
    infer_shape: ShapeRule,
    shared: tuple[str, ...] = (),
) -> OpDef:
    """`create` makes a kernel for `on_rows`: all outputs, and all inputs not in `shared`, have a leading block axis."""

    def create_for_one(op: Operator) -> Kernel:
        kernel, returns_one = create(op), op.definition.returns_one
        plain = {position for name in shared for position in op.input_positions(name)}

        def run(*tensors: Tensor) -> Any:
            result = kernel(*[x if at in plain else x[None] for at, x in enumerate(tensors)])
            return result[0] if returns_one else [output[0] for output in result]

        return run

    return OpDef(
        op_type,
        inputs,
        outputs,
        attrs=attrs,
        create=create_for_one,
        infer_shape=infer_shape,
        vectorize=on_rows(create, shared),
    )
