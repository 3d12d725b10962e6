"""Where each node runs: device names, the virtual placer, and the partitioner."""

from opmesh_server.placement.virtual_placer import VirtualPlacer

__all__ = ["VirtualPlacer"]
