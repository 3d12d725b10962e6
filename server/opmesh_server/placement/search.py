"""Chooses the devices of a run's tasks: tries keeping them together and spreading them, and takes the quicker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opmesh_server.placement.assignment import Group
from opmesh_server.placement.speeds import MESSAGE_SECONDS, PART_SECONDS, Speeds
from opmesh_server.placement.tasks import Task, Work
from opmesh_server.placement.timeline import Offer, Timeline
from opmesh_server.values.tensors import Array

# Estimates are rough, so a spread run must promise to take no more than this share of the time.
_WORTH_SPREADING = 0.85
_TINY_SECONDS = 3 * MESSAGE_SECONDS


@dataclass(frozen=True)
class Trial:
    timeline: Timeline
    reasons: Mapping[Task, str]  # For the tasks that could move.


class Search:
    def __init__(self, work: Work, speeds: Speeds, held: Mapping[str, int], home: str) -> None:
        self._work, self._speeds, self._held, self._home = work, speeds, held, speeds.numbers[home]
        self._masks: dict[int, Array] = {}

    def best(self) -> Trial:
        tasks, speeds = self._work.tasks, self._speeds
        together = min((self._play(tasks, self._near(centre)) for centre in self._centres()), key=_merit)
        seconds = [speeds.seconds(task.cost, together.timeline.devices[task]) for task in tasks]
        is_whole = len({*together.timeline.devices.values()}) == 1
        if not any(task.group for task in tasks) or (is_whole and sum(seconds) < PART_SECONDS):
            return together
        # Taking the longest path first balances best, but among tiny tasks no backlog ever builds up that is worth a
        # move. The program's own order finishes one branch before it starts the next, so there one does.
        spread = self._play(self._longest_first(seconds), self._quickest)
        if sum(each for each in seconds if each < _TINY_SECONDS) > spread.timeline.seconds * (1 - _WORTH_SPREADING):
            spread = min(spread, self._play(tasks, self._quickest), key=_merit)
        return spread if _merit(spread) < _merit(together, _WORTH_SPREADING) else together

    def _centres(self) -> Iterator[int]:
        """Home, and the device with the most nodes that cannot be there."""
        yield self._home
        away = Counter[int]()
        for task in self._work.tasks:
            away[self._speeds.numbers[task.device]] += len(task.nodes)
        del away[self._home]
        yield from (device for device, _ in away.most_common(1))

    def _play(self, order: Sequence[Task], choose: Callable[[Timeline, Task, Group], tuple[Offer, str]]) -> Trial:
        timeline = Timeline(self._work, self._speeds, self._held)
        reasons, settled = dict[Task, str](), dict[str, int]()
        for task in order:
            if task.group is None:
                offer = timeline.offer(task, self._speeds.numbers[task.device])
            elif task.group.leader in settled:
                offer = timeline.offer(task, settled[task.group.leader])
                reasons[task] = f"it must stay with node '{task.group.leader}'"
            else:
                offer, reasons[task] = choose(timeline, task, task.group)
                settled[task.group.leader] = offer.device
            timeline.accept(task, offer)
        return Trial(timeline, reasons)

    def _near(self, centre: int) -> Callable[[Timeline, Task, Group], tuple[Offer, str]]:
        where = "on the least busy worker" if centre == self._home else "with the nodes that must be here"

        def choose(timeline: Timeline, task: Task, group: Group) -> tuple[Offer, str]:
            if self._speeds.names[centre] in group.choices:
                offer, reason = timeline.offer(task, centre), f"spreading would not pay, so it stays {where}"
            else:
                offer, reason = timeline.offer(task, self._speeds.numbers[task.device]), group.reason
            return self._quickest(timeline, task, group) if offer.missing_bytes else (offer, reason)

        return choose

    def _quickest(self, timeline: Timeline, task: Task, group: Group) -> tuple[Offer, str]:
        names, first = self._speeds.names, self._speeds.numbers[task.device]
        sources, ready = timeline.sources(task)
        holders = [device for device in sources if names[device] in group.choices]
        best = near = timeline.offer(task, holders[0] if holders else first)
        if near.missing_bytes or near.price > ready + MESSAGE_SECONDS:
            for device in (*holders[1:], timeline.soonest(task, ready, self._allowed(group))):
                if device != near.device and (offer := timeline.offer(task, device))[:2] < best[:2]:
                    best = offer
        if best.missing_bytes:
            return best, "no device seems to have the memory for it, and this one has the most"
        if near.missing_bytes:
            return best, f"{names[near.device]} lacks the memory for it"
        if best is near:
            return best, "its inputs are here" if holders else "it would end no sooner elsewhere"
        return best, f"it ends {1000 * (near.price - best.price):.3g} ms sooner here than on {names[near.device]}"

    def _allowed(self, group: Group) -> Array:
        if id(group.choices) not in self._masks:  # Groups that ask for the same share one object.
            self._masks[id(group.choices)] = np.array([name in group.choices for name in self._speeds.names])
        return self._masks[id(group.choices)]

    def _longest_first(self, seconds: Sequence[float]) -> list[Task]:
        """By the time from each task's start to the run's end, which is also an order in which they can run."""
        remaining = dict.fromkeys(self._work.tasks, 0.0)
        for task, own in zip(reversed(self._work.tasks), reversed(seconds), strict=True):
            remaining[task] += own
            for earlier in task.before:
                remaining[earlier] = max(remaining[earlier], remaining[task])
        return sorted(remaining, key=lambda task: -remaining[task])


def _merit(trial: Trial, share_of_time: float = 1) -> tuple[float, float]:
    return trial.timeline.missing_bytes, trial.timeline.seconds * share_of_time
