"""Saving and restoring tensors, in files that TensorFlow reads and writes too."""

from opmesh_server.ops.checkpoints.saving import OPS

__all__ = ["OPS"]
