"""A coordinator process."""

from __future__ import annotations

import time

from opmesh.v1 import coordinator_pb2, coordinator_pb2_grpc, worker_pb2, worker_pb2_grpc
from opmesh_server.coordinator.cluster import Cluster
from opmesh_server.coordinator.service import CoordinatorService
from opmesh_server.serving.server import HEARTBEAT_SECONDS, Server


class Coordinator:
    def __init__(self, listen: str, insecure: bool = False) -> None:
        self._server, self._cluster = Server(listen, insecure), Cluster()
        coordinator_pb2_grpc.add_CoordinatorServiceServicer_to_server(
            CoordinatorService(self._cluster), self._server.grpc
        )
        worker_pb2_grpc.add_MembershipServiceServicer_to_server(self._cluster, self._server.grpc)
        services = (
            coordinator_pb2.DESCRIPTOR.services_by_name["CoordinatorService"],
            worker_pb2.DESCRIPTOR.services_by_name["MembershipService"],
        )
        self._server.start([service.full_name for service in services], is_healthy=True)

    @property
    def address(self) -> str:
        return f"{self._server.host}:{self._server.port}"

    def serve(self) -> None:
        """Never returns."""
        while True:
            time.sleep(HEARTBEAT_SECONDS / 2)
            self._cluster.drop_silent()

    def stop(self) -> None:
        self._server.stop()
