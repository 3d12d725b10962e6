"""A run's trace, as TensorFlow's step statistics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opmesh.proto import NodeDef
from opmesh.v1.coordinator_pb2 import Span
from opmesh.v1.tensorflow_session_pb2 import StepMetadata


def step_metadata(spans: Iterable[Span], nodes: Mapping[str, NodeDef]) -> StepMetadata:
    by_worker: dict[str, list[StepMetadata.Node]] = {}
    for span in spans:
        inputs = ", ".join(nodes[span.name].input) if span.name in nodes else ""
        node = StepMetadata.Node(
            node_name=span.name,
            timeline_label=f"{span.name} = {span.op}({inputs})",
            thread_id=span.thread % (1 << 32),
            all_start_nanos=span.start_nanos,
            all_start_micros=span.start_nanos // 1000,
        )
        node.op_end_rel_nanos = node.all_end_rel_nanos = span.duration_nanos
        node.op_end_rel_micros = node.all_end_rel_micros = span.duration_nanos // 1000
        by_worker.setdefault(span.worker, []).append(node)
    metadata = StepMetadata()
    for worker, timings in by_worker.items():
        metadata.step_stats.dev_stats.add(device=f"{worker}/device:CPU:0", node_stats=timings)
    return metadata
