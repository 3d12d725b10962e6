"""Random numbers. With a seed they are TensorFlow's, except in a dataset's function: see `ops/core/draws.py`."""

from opmesh_server.ops.random.sampling import OPS

__all__ = ["OPS"]
