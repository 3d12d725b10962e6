"""A session's graph, which the client sends piece by piece."""

from __future__ import annotations

from itertools import chain

from opmesh._inputs import parse
from opmesh.proto import GraphDef, NodeDef
from opmesh.v1.tensorflow_session_pb2 import SessionConfig
from opmesh_server.placement.names import parse_name
from opmesh_server.values import limits
from opmesh_server.values.resources import SHARED

_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")


def extended(graph: GraphDef, serialized: bytes, config: SessionConfig) -> GraphDef:
    """A new graph, with the nodes and the functions of both."""
    limits.GRAPH_BYTES.check(len(serialized), "the graph")
    piece = parse(serialized, "the graph")
    if config.allow_soft_placement:
        for node in piece.node:
            node.device = _softened(node.device)
    if not config.isolate_session_state:
        for node in chain(piece.node, *(function.node_def for function in piece.library.function)):
            if _is_shared(node):
                node.attr["container"].s = SHARED.encode() + node.attr["container"].s
    whole = GraphDef(node=chain(graph.node, piece.node), versions=piece.versions)
    functions = {function.signature.name: function for function in (*graph.library.function, *piece.library.function)}
    whole.library.function.extend(functions.values())
    return whole


def _softened(device: str) -> str:
    """Soft placement gives up the kind of device and its number, but never the job, the replica or the task."""
    if (name := parse_name(device, local_job=None)) is None:
        return device
    kept = {"job": name.job, "replica": name.replica, "task": name.task}
    return "".join(f"/{part}:{value}" for part, value in kept.items() if value is not None)


def _is_shared(node: NodeDef) -> bool:
    """On TensorFlow's servers, a resource that has a name outlives its session, and other sessions see it."""
    name, by_node_name = node.attr.get("shared_name"), node.attr.get("use_node_name_sharing")
    return node.op in _VARIABLES or bool(name and name.s) or bool(by_node_name and by_node_name.b)
