"""Completes partial requests, which the virtual placer alone would send to the default device."""

from __future__ import annotations

from collections.abc import Mapping

from opmesh.proto import DeviceProperties, NodeDef
from opmesh_server.placement.names import LOCAL_JOB, DeviceName, parse_name
from opmesh_server.placement.virtual_placer import VirtualPlacer, preference


class Devices:
    def __init__(self, properties: Mapping[str, DeviceProperties]) -> None:
        self._placer = VirtualPlacer(properties)
        keys = [(name, parts.key(LOCAL_JOB)) for name in properties if (parts := parse_name(name))]
        self._by_preference = sorted(keys, key=lambda item: (preference(item[1]), item[0]))
        self._matches: dict[DeviceName, list[str]] = {}

    def matching(self, request: DeviceName) -> list[str]:
        """The devices that fit the request, best first."""
        if request not in self._matches:
            self._matches[request] = [name for name, key in self._by_preference if request.matches(key)]
        return self._matches[request]

    def choose(self, request: DeviceName) -> str:
        """The canonical name of the best device that fits, or of the default device if none does."""
        completed = next(iter(self.matching(request)), "")
        return self._placer.canonical_device_name(NodeDef(device=completed))
