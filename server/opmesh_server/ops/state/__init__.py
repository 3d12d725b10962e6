"""Ops on resources: variables, lookup tables and tensor arrays."""

from opmesh_server.ops.state import handles, tables, tensor_arrays, variables

OPS = (*handles.OPS, *variables.OPS, *tables.OPS, *tensor_arrays.OPS)
