"""`opmesh status`."""

from __future__ import annotations

from collections.abc import Sequence

import opmesh
from opmesh.proto import DeviceProperties
from opmesh.v1.device_pb2 import WorkerInfo
from opmesh_server.cli.terminal import console, counted, print_json, printable, table
from opmesh_server.placement.names import DeviceName, parse_name


def show_status(address: str, as_json: bool) -> None:
    with opmesh.connect(address) as client:
        workers = client.workers()
    if as_json:
        print_json({"address": client.address, "workers": [_worker_to_json(worker) for worker in workers]})
    else:
        _print_table(client.address, workers)


def _worker_to_json(worker: WorkerInfo) -> dict[str, object]:
    parts = parse_name(worker.name) or DeviceName()
    return {
        "name": worker.name,
        "job": parts.job,
        "replica": parts.replica,
        "task": parts.task,
        "address": worker.address,
        "pid": worker.pid,
        "devices": {name: _device_to_json(device) for name, device in sorted(worker.devices.items())},
    }


def _device_to_json(device: DeviceProperties) -> dict[str, object]:
    # Protobuf's own JSON would put every size between quotes.
    fields = {name: getattr(device, name) for name in device.DESCRIPTOR.fields_by_name}
    return fields | {"environment": dict(sorted(device.environment.items()))}


def _print_table(address: str, workers: Sequence[WorkerInfo]) -> None:
    out = console()
    out.print(f"{counted(len(workers), 'worker')} at {printable(address)}", style="bold")
    rows = [
        (worker.name, worker.address, str(worker.pid), [_summary(*item) for item in sorted(worker.devices.items())])
        for worker in workers
    ]
    if rows:
        out.print(table(["Worker", "Address", "Pid", "Devices"], rows))


def _summary(name: str, device: DeviceProperties) -> str:
    local_name = name.rpartition("/device:")[2]
    return f"{local_name}, {counted(device.num_cores, 'core')}, {device.memory_size / 2**30:.1f} GiB"
