"""Stages that keep elements for later. Their states say how to read those again, and never hold them."""

from opmesh_server.data.buffered import cache, interleave, shuffle, unique, windows

OPS = (*cache.OPS, *interleave.OPS, *shuffle.OPS, *unique.OPS, *windows.OPS)
