"""Turns costs and bytes into seconds. The figures are round ones for a server's core and for gRPC in Python."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from opmesh.proto import DeviceProperties
from opmesh_server.ops.core.costs import Cost
from opmesh_server.values.tensors import Array

CALL_SECONDS = 3e-6
# Each worker of a run is called by the coordinator, and each tensor between two workers is a call of its own.
PART_SECONDS = MESSAGE_SECONDS = 5e-4
LINK_BYTES_PER_SECOND = 1e9

# For each type: the flops of one core in one cycle, and what is assumed for properties that are left at zero.
_KINDS = {
    "CPU": (32, DeviceProperties(num_cores=1, frequency=3000, bandwidth=10_000_000)),
    "GPU": (128, DeviceProperties(num_cores=40, frequency=1500, bandwidth=300_000_000)),
}


def transfer_seconds(size: float) -> float:
    return MESSAGE_SECONDS + size / LINK_BYTES_PER_SECOND


class Speeds:
    """A cluster's devices by number, so that all can be compared at once."""

    def __init__(self, devices: Mapping[str, DeviceProperties]) -> None:
        self.names = list(devices)
        self.numbers = {name: number for number, name in enumerate(devices)}
        self.cores, self._flops, self._bandwidth, self.memory = zip(*map(_rates, devices.values()), strict=True)
        self._slowness = 1 / np.array([self._flops, self._bandwidth])

    def seconds(self, cost: Cost, device: int) -> float:
        kernels: float = cost.flops / self._flops[device] + cost.traffic / self._bandwidth[device]
        return kernels + cost.calls * CALL_SECONDS

    def kernel_seconds(self, cost: Cost) -> Array:
        """On each device. It leaves out the calls, which take as long on all."""
        seconds: Array = np.dot((cost.flops, cost.traffic), self._slowness)
        return seconds

    def spare_seconds(self, cost: Cost, device: int) -> float:
        """What the cores that it leaves idle could do meanwhile, in seconds of the whole device."""
        spare: float = cost.traffic / self._bandwidth[device] * (1 - 1 / self.cores[device])
        return spare


def _rates(device: DeviceProperties) -> tuple[float, float, float, float]:
    flops_per_cycle, usual = _KINDS.get(device.type.upper(), _KINDS["CPU"])
    cores, megahertz, kilobytes = (
        max(0, getattr(device, name)) or getattr(usual, name) for name in ("num_cores", "frequency", "bandwidth")
    )
    return cores, cores * megahertz * 1e6 * flops_per_cycle, kilobytes * 1e3, max(0, device.memory_size) or np.inf
