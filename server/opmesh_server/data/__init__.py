"""Datasets: their ops, their iterators, and how a pipeline is spread over workers."""

from opmesh_server.data import batch, files, filter, map, serialize, sources, stages, text_lines

OPS = tuple(op for family in (batch, files, filter, map, serialize, sources, stages, text_lines) for op in family.OPS)
