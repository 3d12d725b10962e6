"""Maps a requested device to one of a cluster's, exactly as TensorFlow's VirtualPlacer does."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Protocol

from opmesh.proto import DeviceProperties
from opmesh_server.placement.names import LOCAL_JOB, DeviceKey, parse_name

_UNKNOWN = "UNKNOWN"
_log = logging.getLogger(__name__)


class _HasDevice(Protocol):
    @property
    def device(self) -> str: ...


def preference(key: DeviceKey) -> tuple[int, int, DeviceKey]:
    """Sorts GPUs first and then CPUs, each by id. Ties, which TensorFlow leaves to hash order, go to the lowest key."""
    return {"gpu": (0, key.id, key), "cpu": (1, key.id, key)}.get(key.type, (2, 0, key))


class VirtualPlacer:
    """Looks only at names, and never fails: a request that names no device exactly gets the default one."""

    def __init__(self, devices: Mapping[str, DeviceProperties]) -> None:
        self._devices = dict(devices) or {_UNKNOWN: DeviceProperties(type=_UNKNOWN)}
        self._names: dict[DeviceKey, str] = {}
        for name in sorted(devices):
            if parsed := parse_name(name):
                self._names.setdefault(parsed.key(LOCAL_JOB), name)
            else:
                _log.warning("the device name %r cannot be parsed, so no node can ask for it", name)
        self._default = self._names[min(self._names, key=preference)] if self._names else min(self._devices)
        jobs = {key.job for key in self._names if key.type}
        self._default_job = jobs.pop() if len(jobs) == 1 else LOCAL_JOB

    def canonical_device_name(self, node: _HasDevice) -> str:
        """The name of the node's device, as the cluster spells it."""
        requested = parse_name(node.device) if node.device else None
        return self._names.get(requested.key(self._default_job), self._default) if requested else self._default

    def device(self, node: _HasDevice) -> DeviceProperties:
        """The properties of the node's device."""
        return self._devices[self.canonical_device_name(node)]
