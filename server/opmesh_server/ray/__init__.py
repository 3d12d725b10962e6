"""Runs a cluster as actors on Ray, which provides the machines and the restarts. It needs the extra `opmesh[ray]`."""

from opmesh_server.ray.cluster import RayCluster, start_cluster

__all__ = ["RayCluster", "start_cluster"]
