"""Describes this machine's processor."""

from __future__ import annotations

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from opmesh.proto import DeviceProperties

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_UNITS = {"K": 1 << 10, "M": 1 << 20}


def cpu_properties() -> DeviceProperties:
    """What the system does not tell is left at zero. A container's limits count, where they are lower."""
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE))
    frequency = psutil.cpu_freq() if hasattr(psutil, "cpu_freq") else None
    caches = _cache_sizes()
    return DeviceProperties(
        type="CPU",
        vendor=info.get("vendor_id", ""),
        model=info.get("model name", platform.machine()),
        frequency=round(frequency.max or frequency.current) if frequency else 0,
        num_cores=usable_cores(),
        l1_cache_size=caches.get("1", 0),
        l2_cache_size=caches.get("2", 0),
        l3_cache_size=caches.get("3", 0),
        memory_size=min(psutil.virtual_memory().total, *_cgroup_limit("memory.max")[:1], 1 << 62),
        environment={name: version(name) for name in ("numpy", "pyarrow", "numba")},
    )


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _cgroup_limit("cpu.max"):
        case [quota, period]:
            return min(cores, -(-quota // period))
    return cores


def _cache_sizes() -> dict[str, int]:
    sizes = {}
    for cache in _CACHES.glob("index*"):
        size = _read(cache / "size")
        if size[-1:] in _UNITS and _read(cache / "type") != "Instruction":
            sizes[_read(cache / "level")] = int(size[:-1]) * _UNITS[size[-1]]
    return sizes


def _cgroup_limit(name: str) -> list[int]:
    fields = _read(Path("/sys/fs/cgroup", name)).split()
    return [int(field) for field in fields] if all(map(str.isdigit, fields)) else []


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
