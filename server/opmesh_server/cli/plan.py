"""`opmesh plan`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from google.protobuf.json_format import MessageToDict

import opmesh
from opmesh._client import plan_request
from opmesh._model import is_model
from opmesh.v1.coordinator_pb2 import ModelSignature, NodePlan, PlanRequest, PlanResponse
from opmesh_server.catalog import FACTORY, load_packages
from opmesh_server.cli import description, models
from opmesh_server.cli.terminal import console, print_json, print_warning, printable, table
from opmesh_server.graph.graphdef import parse_graph
from opmesh_server.ops.core.checker import Checker
from opmesh_server.ops.core.definition import NO_FORMAT
from opmesh_server.placement.devices import Devices
from opmesh_server.placement.explain import explain
from opmesh_server.runtime.engine import Compiled

_DEFAULT_DEVICES = ("/job:worker/task:0", "/job:worker/task:1")


def request_for(
    file: Path,
    fetches: Sequence[str],
    feeds: Sequence[str],
    targets: Sequence[str],
    strict: bool,
    signature: str | None,
) -> tuple[PlanRequest, Sequence[ModelSignature]]:
    """Also gives the signatures of a model."""
    models.check_flags(file, signature, targets)
    if is_model(file):
        return models.plan_request_for(file, signature, fetches, strict)
    names = [feed.partition("=")[0] for feed in feeds]  # So that the flags of `opmesh run` serve as they are.
    return plan_request(file, fetches, names, targets, strict), ()


def on_running_cluster(request: PlanRequest, address: str) -> PlanResponse:
    with opmesh.connect(address) as client:
        return client.plan(
            request.graph, [*request.fetches], feeds=[*request.feeds], targets=[*request.targets], strict=request.strict
        )


def on_described_cluster(request: PlanRequest, file: Path | None, device_names: Sequence[str]) -> PlanResponse:
    devices = description.from_file(file) if file else description.from_names(device_names or _DEFAULT_DEVICES)
    load_packages()  # The workers of an imagined cluster are taken to have this machine's.
    return explain(Checker(parse_graph(request.graph), FACTORY, Compiled), request, Devices(devices))


def show(plan: PlanResponse, signatures: Sequence[ModelSignature], as_json: bool) -> None:
    if as_json:
        as_dict = partial(MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        print_json(({"signatures": [*map(as_dict, signatures)]} if signatures else {}) | as_dict(plan))
    else:
        models.print_signatures(signatures)
        _print_tables(plan)
    for warning in plan.warnings:
        print_warning(warning)


def _outputs(node: NodePlan) -> str:
    labelled = zip(node.outputs, node.formats, strict=True)
    return ", ".join(spec if label == NO_FORMAT else f"{spec} {label}" for spec, label in labelled)


def _print_tables(plan: PlanResponse) -> None:
    places = defaultdict[str, list[NodePlan]](list, {"Fed": [*plan.feeds]} if plan.feeds else {})
    for node in plan.nodes:
        places[f"On {node.device}"].append(node)
    sections = {
        place: table(["Node", "Op", "Outputs"], [(n.name, n.op, _outputs(n)) for n in placed])
        for place, placed in places.items()
    }
    if ways := [(node.name, node.execution) for node in plan.nodes if node.execution]:
        sections["Functions"] = table(["Node", "Runs as"], ways)
    out = console()
    for index, (heading, section) in enumerate(sections.items()):
        out.line(bool(index))
        out.print(printable(heading), style="bold")
        out.print(section)
