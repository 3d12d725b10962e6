"""Ops that measure tensors or move their elements, whatever the dtype."""

from opmesh_server.ops.arrays import filling, gathering, joining, measuring, reordering, reshaping, scattering, slicing

_MODULES = (measuring, reshaping, reordering, joining, slicing, gathering, scattering, filling)
OPS = tuple(op for module in _MODULES for op in module.OPS)
