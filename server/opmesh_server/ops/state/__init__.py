"""Ops on resources: variables and lookup tables."""

from opmesh_server.ops.state import handles, tables, variables

OPS = (*handles.OPS, *variables.OPS, *tables.OPS)
