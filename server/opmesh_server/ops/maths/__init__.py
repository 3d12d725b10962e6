"""Ops that compute with numbers and bools."""

from opmesh_server.ops.core.definition import OpDef
from opmesh_server.ops.maths import (
    activations,
    arithmetic,
    biases,
    bincount,
    conversions,
    division,
    einsum,
    logic,
    matrices,
    ordering,
    ranges,
    reductions,
    segments,
    selection,
    softmax,
    special,
    unary,
)

OPS: tuple[OpDef, ...] = (
    *activations.OPS,
    *arithmetic.OPS,
    *biases.OPS,
    *bincount.OPS,
    *conversions.OPS,
    *division.OPS,
    *einsum.OPS,
    *logic.OPS,
    *matrices.OPS,
    *ordering.OPS,
    *ranges.OPS,
    *reductions.OPS,
    *segments.OPS,
    *selection.OPS,
    *softmax.OPS,
    *special.OPS,
    *unary.OPS,
)
