"""Datasets: their ops, their iterators, and how a pipeline is spread over workers."""

from opmesh_server.data import (
    batch,
    buffered,
    cardinality,
    consumers,
    files,
    filter,
    flat_map,
    map,
    padding,
    parse_examples,
    readers,
    sampling,
    scan,
    serialize,
    sources,
    stages,
    unbatch,
)

_FAMILIES = (
    batch,
    buffered,
    cardinality,
    consumers,
    files,
    filter,
    flat_map,
    map,
    padding,
    parse_examples,
    readers,
    sampling,
    scan,
    serialize,
    sources,
    stages,
    unbatch,
)

OPS = tuple(op for family in _FAMILIES for op in family.OPS)
