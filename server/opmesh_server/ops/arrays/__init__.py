"""Ops that measure tensors or move their elements, whatever the dtype."""

from opmesh_server.ops.arrays import (
    coordinates,
    diagonals,
    filling,
    gathering,
    joining,
    measuring,
    padding,
    ragged,
    ragged_rows,
    reordering,
    reshaping,
    scattering,
    selecting,
    shape_arithmetic,
    slicing,
    sparse,
    tiling,
)

_MODULES = (
    measuring,
    reshaping,
    reordering,
    joining,
    slicing,
    gathering,
    scattering,
    selecting,
    filling,
    padding,
    tiling,
    diagonals,
    coordinates,
    shape_arithmetic,
    ragged,
    ragged_rows,
    sparse,
)
OPS = tuple(op for module in _MODULES for op in module.OPS)
