"""Ops that compute with numbers and bools."""

from opmesh_server.ops.core.definition import OpDef
from opmesh_server.ops.maths import (
    activations,
    arithmetic,
    biases,
    bincount,
    conversions,
    division,
    logic,
    matrices,
    ranges,
    reductions,
    selection,
    unary,
)

OPS: tuple[OpDef, ...] = (
    *activations.OPS,
    *arithmetic.OPS,
    *biases.OPS,
    *bincount.OPS,
    *conversions.OPS,
    *division.OPS,
    *logic.OPS,
    *matrices.OPS,
    *ranges.OPS,
    *reductions.OPS,
    *selection.OPS,
    *unary.OPS,
)
