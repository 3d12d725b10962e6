"""A plan in Graphviz's DOT language, for `opmesh plan --dot`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle

from opmesh.v1.coordinator_pb2 import NodePlan, PlanResponse
from opmesh_server.cli.terminal import printable
from opmesh_server.graph.model import Edge

_COLOURS = ("#cfe3fb", "#fde0c2", "#c9ecd6", "#e6d7f7", "#fbd3de", "#c6ebee", "#f3ecb8", "#dddddd")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_MAX_LABEL_CHARS = 200  # Graphviz refuses very long strings.


def lines(plan: PlanResponse) -> Iterator[str]:
    """Each device is a box of its own colour. Nodes are numbered, so that a name is only ever a label."""
    ids = {node.name: f"n{at}" for at, node in enumerate(plan.nodes)}
    fed_ids = {Edge.parse(feed.name): f"f{at}" for at, feed in enumerate(plan.feeds)}
    by_device: defaultdict[str, list[NodePlan]] = defaultdict(list)
    for node in plan.nodes:
        by_device[node.device].append(node)

    yield "digraph plan {"
    yield '  graph [fontname="Helvetica", fontsize=11, style=rounded, color="#999999"];'
    yield '  node [fontname="Helvetica", fontsize=10, shape=box, style="filled,rounded", fillcolor=white];'
    for feed in plan.feeds:
        yield f'  {fed_ids[Edge.parse(feed.name)]} [label={_label(feed.name, *feed.outputs)}, style="dashed,rounded"];'
    for at, (colour, (device, nodes)) in enumerate(zip(cycle(_COLOURS), by_device.items())):
        yield f"  subgraph cluster_{at} {{"
        yield f"    label={_label(*device.split(', '))};"
        for node in nodes:
            label = _label(node.name, node.op, ", ".join(node.outputs))
            yield f'    {ids[node.name]} [label={label}, fillcolor="{colour}"];'
        yield "  }"
    for node in plan.nodes:
        for source in dict.fromkeys(node.inputs):
            edge = Edge.parse(source.removeprefix("^"))
            if start := fed_ids.get(edge) or ids.get(edge.node):
                yield f"  {start} -> {ids[node.name]}{' [style=dashed]' * source.startswith('^')};"
    yield "}"


def _label(*texts: str) -> str:
    shown = (text if len(text) <= _MAX_LABEL_CHARS else f"...{text[-_MAX_LABEL_CHARS:]}" for text in texts if text)
    return '"' + "\\n".join(printable(text).translate(_ESCAPES) for text in shown) + '"'
