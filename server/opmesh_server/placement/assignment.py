"""Gives each node of a run its device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from grpc import StatusCode

from opmesh._dtypes import DType
from opmesh._errors import Error
from opmesh_server.graph.model import Graph, Node
from opmesh_server.graph.passes import leaders
from opmesh_server.ops.core.program import Program
from opmesh_server.placement.devices import Devices
from opmesh_server.placement.names import DeviceName, parse_name

_ANYWHERE = DeviceName()
_COLOCATION_PREFIX = b"loc:@"


@dataclass(frozen=True, slots=True)
class Refusal:
    """A node that did not get the device that it asked for."""

    node: Node
    device: str
    because: str


@dataclass
class Assignment:
    devices: dict[str, str] = field(default_factory=dict)  # By node.
    refusals: list[Refusal] = field(default_factory=list)

    def warnings(self, strict: bool) -> list[str]:
        """One for each distinct request that was not met. If `strict`, the first is raised instead."""
        if strict and self.refusals:
            node, because = self.refusals[0].node, self.refusals[0].because
            raise Error(
                StatusCode.INVALID_ARGUMENT,
                f"it asks for the device '{node.device}', but {because}",
                "ask for a device that `opmesh status` lists, or run without strict",
                node=node.name,
                op=node.op,
            )
        alike: dict[tuple[str, str], list[Refusal]] = defaultdict(list)
        for refusal in self.refusals:
            alike[refusal.node.device, refusal.device].append(refusal)
        return [
            f"Node '{first.node.name}'{f' (like {len(others)} more)' if others else ''} asks for the device "
            f"'{first.node.device}', but {first.because}. It runs on {first.device}."
            for first, *others in alike.values()
        ]


def assign(graph: Graph, program: Program, devices: Devices, pins: Mapping[str, str]) -> Assignment:
    """`graph` is the whole graph, so that a node's device does not depend on what a run fetches.

    `pins` gives the devices of nodes that already hold state.
    """
    # Old loops and conditionals are lifted for each run, so the program may have nodes and functions of its own.
    graph = Graph({node.name: node for node in (*graph, *program.graph)}.values(), program.graph.library)
    groups = _colocation_groups(graph, [*_declared_ties(graph), *_unportable_edges(program)])
    producers = {slot: step.op.name for step in program.steps for slot in step.outputs}
    choose = cache(Devices.choose)
    assignment, chosen = Assignment(), dict[str, str]()
    for step in program.steps:
        node, group = step.op.node, groups[step.op.name]
        leader = group[0].name
        if leader not in chosen:
            able = devices.able_to_run(Graph(group, graph.library))
            request = group_request(group, able)
            resources = (slot for slot in step.inputs if program.specs[slot].dtype is DType.resource)
            followed = next((assignment.devices[producers[slot]] for slot in resources if slot in producers), None)
            if followed and not (followed in able if request is _ANYWHERE else followed in able.matching(request)):
                followed = None
            pinned = next((pins[member.name] for member in group if member.name in pins), None)
            if pinned and pinned not in able:
                raise step.op.blame(_pinned_without_op(pinned))
            chosen[leader] = pinned or followed or choose(able, request)
        assignment.devices[node.name] = chosen[leader]
        if refusal := check_request(node, chosen[leader], devices, graph, f"it must stay with node '{leader}'"):
            assignment.refusals.append(refusal)
    return assignment


def group_request(nodes: Iterable[Node], devices: Devices) -> DeviceName:
    """All that the nodes ask for. An earlier node wins over a later one that cannot also be satisfied."""
    request = _ANYWHERE
    for text in dict.fromkeys(node.device for node in nodes if node.device):
        own = parse_name(text, local_job=None)
        merged = own and (own if request is _ANYWHERE else request.merged(own))
        if merged and devices.matching(merged):
            request = merged
    return request


def check_request(node: Node, device: str, devices: Devices, graph: Graph, if_overruled: str) -> Refusal | None:
    if not node.device:
        return None
    request = parse_name(node.device, local_job=None)
    if request is None:
        return Refusal(node, device, "that is not a device name, such as '/job:worker/task:1'")
    if not devices.matching(request):
        return Refusal(node, device, "the cluster has no such device")
    if device in devices.matching(request):
        return None
    alone = Graph([node], graph.library)
    if not devices.able_to_run(alone).matching(request):
        return Refusal(node, device, f"no such device has the op {' and '.join(devices.packaged_ops(alone))}")
    return Refusal(node, device, if_overruled)


def _pinned_without_op(device: str) -> Error:
    cause = f"it must stay with state that is on {device}, which lacks an op that they need"
    return Error(StatusCode.FAILED_PRECONDITION, cause, "open a new session, now that a worker has the op")


def _declared_ties(graph: Graph) -> Iterator[tuple[str, str]]:
    for node in graph:
        for entry in node.attrs["_class"].list.s if "_class" in node.attrs else ():
            other = entry.removeprefix(_COLOCATION_PREFIX).decode(errors="replace")
            # Freezing and pruning leave ties to nodes that are gone.
            if entry.startswith(_COLOCATION_PREFIX) and other in graph:
                yield other, node.name


def _unportable_edges(program: Program) -> Iterator[tuple[str, str]]:
    holders: dict[int, str] = {}
    for step in program.steps:
        tied = [holders[slot] for slot in step.inputs if slot in holders]
        yield from ((step.op.name, producer) for producer in tied)
        if not step.op.definition.is_portable or (tied and step.op.definition.is_identity):
            holders.update(dict.fromkeys(step.outputs, step.op.name))


def _colocation_groups(graph: Graph, ties: Iterable[tuple[str, str]]) -> dict[str, Sequence[Node]]:
    """Each node's group, with its leader first. In each tie the second node follows the first."""
    leader_of = leaders((node.name for node in graph), ties)
    members = {name: [graph[name]] for name, leader in leader_of.items() if leader == name}
    for node in graph:
        if node.name not in members:
            members[leader_of[node.name]].append(node)
    return {name: members[leader] for name, leader in leader_of.items()}
