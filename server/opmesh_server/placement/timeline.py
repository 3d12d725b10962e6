"""Plays a run through on paper: when each task would end, what would travel, and what each device would hold."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opmesh_server.placement.speeds import LINK_BYTES_PER_SECOND, PART_SECONDS, Speeds, transfer_seconds
from opmesh_server.placement.tasks import Task, Work
from opmesh_server.values.tensors import Array

# A further copy of a constant is sent once, with the graph. This share of that is charged to each run.
_COPY_SHARE = 0.1


class Offer(NamedTuple):
    """What a task would come to on one device."""

    missing_bytes: float
    # Its end, plus the time for which it would keep others busy. Without that, tasks would move for any tiny gain.
    price: float
    device: int
    start: float
    end: float
    relayed: float


class Timeline:
    def __init__(self, work: Work, speeds: Speeds, held: Mapping[str, int]) -> None:
        """`held` gives the bytes that devices hold already."""
        self._work, self._speeds = work, speeds
        self.devices: dict[Task, int] = {}
        self.moved_bytes, self.missing_bytes = 0, 0.0
        # By device. Single items of these are read as quickly as a list's, and NumPy sees them without a copy.
        self._is_called = bytearray(len(speeds.names))
        self._free_at = array("d", [0] * len(speeds.names))
        self._room = array("d", (speeds.memory[at] - held.get(name, 0) for name, at in speeds.numbers.items()))
        self._views = np.frombuffer(self._is_called, bool), np.frombuffer(self._free_at), np.frombuffer(self._room)
        # The coordinator calls the workers, and passes on the feeds, one after another. It is done at this time.
        self._relayed = self._end = 0.0
        # For each value, the devices that have it and since when. For those that tasks make, the first of these too.
        self._copies: dict[int, dict[int, float]] = {value: {} for value in (*work.feeds, *work.constants)}
        self._made: dict[int, tuple[int, float]] = {}
        self._readers = Counter([*work.fetches, *(value for task in work.tasks for value in task.inputs)])

    @property
    def seconds(self) -> float:
        """From the client's request to its answer."""
        sizes = self._work.sizes
        return self._end + transfer_seconds(sum(sizes[value] for value in (*self._work.feeds, *self._work.fetches)))

    def offer(self, task: Task, device: int) -> Offer:
        relaying = 0.0 if self._is_called[device] else PART_SECONDS
        ready, carrying, needed = 0.0, 0.0, task.working_bytes
        for value in task.inputs:
            copies, size = self._copies[value], self._work.sizes[value]
            if device in copies:
                ready = max(ready, copies[device])
                continue
            needed += size
            if value in self._made:
                transfer = transfer_seconds(size)
                ready, carrying = max(ready, self._made[value][1] + transfer), carrying + transfer
            elif value in self._work.feeds:
                relaying += size / LINK_BYTES_PER_SECOND
            elif copies:
                relaying += size / LINK_BYTES_PER_SECOND * _COPY_SHARE
        relayed = self._relayed + relaying
        # The sender does half of the carrying.
        start = max(ready, self._free_at[device] + carrying / 2, relaying and relayed)
        end = start + self._speeds.seconds(task.cost, device)
        return Offer(max(0, needed - self._room[device]), end + carrying + relaying, device, start, end, relayed)

    def accept(self, task: Task, offer: Offer) -> None:
        missing_bytes, _, device, start, end, self._relayed = offer
        self.devices[task], self._is_called[device] = device, True
        self._free_at[device] = end - self._speeds.spare_seconds(task.cost, device)
        self._end, self.missing_bytes = max(self._end, end), max(self.missing_bytes, missing_bytes)
        for value in task.inputs:
            self._read(value, device, start)
        for value in task.outputs:
            self._copies[value], self._made[value] = {device: end}, (device, end)
            self._room[device] -= self._work.sizes[value]

    def sources(self, task: Task) -> tuple[list[int], float]:
        """The two devices that made the most of its inputs, and when the last input is made."""
        amounts, ready = dict[int, int](), 0.0
        for value in task.inputs:
            if value in self._made:
                device, time = self._made[value]
                amounts[device], ready = amounts.get(device, 0) + self._work.sizes[value], max(ready, time)
        return sorted(amounts, key=amounts.__getitem__, reverse=True)[:2], ready

    def soonest(self, task: Task, ready: float, allowed: Array) -> int:
        """The device that would end it first if all its inputs had to travel, among those with the room if any has."""
        is_called, free_at, room = self._views
        ends = np.where(is_called, np.maximum(free_at, ready), max(ready, self._relayed) + PART_SECONDS)
        ends += self._speeds.kernel_seconds(task.cost)
        fits = allowed & (room >= task.working_bytes + sum(map(self._work.sizes.__getitem__, task.inputs)))
        device = int(np.where(fits, ends, np.inf).argmin())
        return device if fits[device] else int(np.where(allowed, room, -np.inf).argmax())

    def _read(self, value: int, device: int, time: float) -> None:
        copies, size = self._copies[value], self._work.sizes[value]
        if device not in copies:
            if value in self._made:
                self.moved_bytes += size
                self._free_at[self._made[value][0]] += transfer_seconds(size) / 2
            copies[device] = time
            self._room[device] -= size
        self._readers[value] -= 1
        if not self._readers[value] and value not in self._work.constants:
            for holder in copies:
                self._room[holder] += size
