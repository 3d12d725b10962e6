"""Places a run by cost, or predicts what the plain rule's placement would cost."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opmesh_server.graph.model import Graph
from opmesh_server.ops.core.program import Program
from opmesh_server.ops.core.spec import Spec
from opmesh_server.placement.assignment import Assignment, Group, assign
from opmesh_server.placement.devices import Devices
from opmesh_server.placement.estimates import Estimate, estimate
from opmesh_server.placement.freedom import Homing, copyable_constants, movable_groups
from opmesh_server.placement.search import Search
from opmesh_server.placement.tasks import gather_tasks


@dataclass(frozen=True)
class Prediction:
    assignment: Assignment
    reasons: Mapping[str, str]  # By node.
    estimate: Estimate
    seconds: float
    moved_bytes: int  # Between devices.
    missing_bytes: float  # The most by which a device's memory falls short.


def place_by_cost(
    graph: Graph, program: Program, devices: Devices, pins: Mapping[str, str], feeds: Sequence[Spec], home: str
) -> Prediction:
    """`home` is the device for state, and for whatever has no reason to go elsewhere."""
    homing = Homing(graph, devices.speeds, home, pins)
    assignment = assign(graph, program, devices, pins, homing)
    movable = movable_groups(program, assignment)
    return _place(program, devices, feeds, assignment, movable, homing.variable_bytes, home)


def predict(program: Program, devices: Devices, feeds: Sequence[Spec], assignment: Assignment) -> Prediction:
    return _place(program, devices, feeds, assignment, {}, {}, devices.default)


def _place(
    program: Program,
    devices: Devices,
    feeds: Sequence[Spec],
    assignment: Assignment,
    movable: Mapping[str, Group],
    held: Mapping[str, int],
    home: str,
) -> Prediction:
    guesses, copied = estimate(program, feeds), copyable_constants(program, movable)
    work = gather_tasks(program, guesses, assignment, movable, copied, devices.speeds)
    trial = Search(work, devices.speeds, held, home).best()
    timeline = trial.timeline
    placed = dict(assignment.devices)
    reasons = {node: group.reason for node, group in assignment.groups.items()}
    for task, reason in trial.reasons.items():
        placed |= dict.fromkeys(task.nodes, devices.speeds.names[timeline.devices[task]])
        reasons |= dict.fromkeys(task.nodes, reason)
    placed |= _beside_users(program, copied, placed)
    reasons |= dict.fromkeys(copied, "each worker that uses this constant has a copy")
    moved = Assignment(placed, assignment.refusals, copied=copied)
    return Prediction(moved, reasons, guesses, timeline.seconds, timeline.moved_bytes, timeline.missing_bytes)


def _beside_users(program: Program, copied: Collection[str], placed: Mapping[str, str]) -> dict[str, str]:
    """The device that gives each constant if it is fetched: its first user's, or else one that has other work."""
    working = next((device for node, device in placed.items() if node not in copied), None)
    devices = {name: working or placed[name] for name in copied}
    for step in reversed(program.steps):
        node = step.op.node
        for name in (*(edge.node for edge in node.inputs), *node.control_inputs):
            if name in copied:
                devices[name] = devices.get(node.name, placed[node.name])
    return devices
