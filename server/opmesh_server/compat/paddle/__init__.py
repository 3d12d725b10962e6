"""Paddle 2 inference models."""

from opmesh_server.compat.paddle.model import import_paddle

__all__ = ["import_paddle"]
