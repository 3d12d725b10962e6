"""Says where and how a graph would run, for `opmesh plan`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opmesh._dtypes import DType
from opmesh.v1.coordinator_pb2 import NodePlan, PlanRequest, PlanResponse
from opmesh_server.data.filter import returned_argument
from opmesh_server.graph.model import Edge
from opmesh_server.graph.passes import pipeline_result, sinks
from opmesh_server.ops.control_flow import WHILE_OPS
from opmesh_server.ops.core.checker import Checker
from opmesh_server.ops.core.definition import Effect, Operator
from opmesh_server.ops.core.program import Program
from opmesh_server.ops.core.spec import Spec
from opmesh_server.placement.assignment import assign
from opmesh_server.placement.devices import Devices
from opmesh_server.placement.formats import spread_formats
from opmesh_server.placement.pipelines import place_pipeline
from opmesh_server.runtime.engine import specialize_loop
from opmesh_server.runtime.loops import why_not_native
from opmesh_server.runtime.vectorizer import per_element_steps


def explain(checker: Checker, request: PlanRequest, devices: Devices) -> PlanResponse:
    graph, is_whole = checker.graph, not (request.fetches or request.targets)
    fed = [*map(Edge.parse, request.feeds), *(Edge(node.name) for node in graph if node.op == "Placeholder")]
    feeds = {edge: checker.declared_spec(edge) or Spec(DType.float32) for edge in fed}
    if is_whole and (result := pipeline_result(graph)):
        program = checker.check(feeds, [result])
        placement = place_pipeline(program, devices)
        assignment = placement.assignment
        shown = dict.fromkeys(assignment.devices, ", ".join(placement.devices))
    else:
        program = checker.check(
            feeds, [*map(Edge.parse, request.fetches)], sinks(graph) if is_whole else request.targets
        )
        assignment = assign(graph, program, devices, pins={})
        shown = assignment.devices
    layout = spread_formats(program, checker.factory)
    fed_tensors = [
        NodePlan(name=str(edge), op=graph[edge.node].op, outputs=[str(spec)], formats=[layout.formats[slot]])
        for (edge, spec), slot in zip(feeds.items(), program.parameters, strict=True)
    ]
    nodes = [
        NodePlan(
            name=op.name,
            op=op.node.op,
            requested=op.node.device,
            device=shown[op.name],
            outputs=map(str, op.outputs),
            formats=[layout.formats[slot] for slot in slots],
            execution="; ".join(dict.fromkeys(_ways(op, program))),
        )
        for op, slots in ((step.op, step.outputs) for step in program.steps)
    ]
    return PlanResponse(
        nodes=nodes, feeds=fed_tensors, warnings=[*assignment.warnings(request.strict), *layout.warnings]
    )


def _ways(op: Operator, whole: Program) -> Iterator[str]:
    if not op.callees:
        return
    if not op.definition.is_portable:
        yield from _ways_of_stage(op, whole)
    elif op.node.op in WHILE_OPS:
        yield _way_of_loop(op)
    else:
        yield "generated Python"
        yield from (f"loop '{inner.name}': {_way_of_loop(inner)}" for inner in _outermost_loops(op))


def _ways_of_stage(op: Operator, whole: Program) -> Iterator[str]:
    stages: Sequence[Operator] = [step.op for step in whole.steps if not step.op.definition.is_portable]
    callee = next(iter(op.callees.values()))  # Where there are several, this is the one that sees each element.
    if writer := next((stage for stage in stages if stage.effect is Effect.WRITES), None):
        yield f"one element at a time, on one worker, because '{writer.name}' changes state"
    elif op.node.op == "FilterDataset" and returned_argument(callee.program) is not None:
        yield "blocks, without calling the predicate"
    elif op.node.op == "ScanDataset":
        yield "generated Python, once for each element, as each needs the state that the last one left"
    elif op.node.op == "FlatMapDataset" or "Interleave" in op.node.op:
        yield "generated Python, once for each element, as each gives a dataset"
    else:
        yield "blocks"
        captured = len(op.input_positions("other_arguments"))
        varying = [True] * (len(callee.program.parameters) - captured) + [False] * captured
        for slow, because in per_element_steps(callee.program, varying):
            yield f"'{slow.name}' ({slow.node.op}) loops over the elements, because {because}"


def _way_of_loop(op: Operator) -> str:
    body = op.callees["body"]
    reason = why_not_native(body.program.parameter_specs, specialize_loop(op.callees["cond"], body))
    return f"generated Python, not compiled because {reason}" if reason else "generated Python, compiled once hot"


def _outermost_loops(op: Operator) -> Iterator[Operator]:
    for callee in op.callees.values():
        for step in callee.program.steps:
            yield from [step.op] if step.op.node.op in WHILE_OPS else _outermost_loops(step.op)
