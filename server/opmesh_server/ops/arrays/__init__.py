"""Ops that measure tensors or move their elements, whatever the dtype."""

from opmesh_server.ops.arrays import (
    filling,
    gathering,
    joining,
    measuring,
    padding,
    ragged,
    reordering,
    reshaping,
    scattering,
    selecting,
    slicing,
    sparse,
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
    ragged,
    sparse,
)
OPS = tuple(op for module in _MODULES for op in module.OPS)
