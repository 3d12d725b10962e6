"""Times the nodes of a run. Only a traced run gets the timed program, so the others pay nothing."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any

from opmesh.v1.coordinator_pb2 import Span
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.core.program import Program
from opmesh_server.values.tensors import Value


def timed(program: Program, spans: list[Span]) -> Program:
    """A copy whose kernels each add a span as they finish."""
    return replace(program, steps=tuple(replace(step, op=_timed(step.op, spans)) for step in program.steps))


def _timed(op: Operator, spans: list[Span]) -> Operator:
    def kernel(*inputs: Value) -> Any:
        span = Span(name=op.name, op=op.node.op, worker=current_context().worker, start_nanos=time.time_ns())
        started = time.perf_counter_ns()

        def finish(result: Any) -> None:
            span.duration_nanos = time.perf_counter_ns() - started
            span.output_bytes = sum(getattr(value, "nbytes", 0) for value in op.as_sequence(result))
            spans.append(span)

        result = op.kernel(*inputs)
        if op.definition.is_asynchronous:
            result.add_done_callback(lambda future: None if future.exception() else finish(future.result()))
        else:
            span.thread = threading.get_native_id()
            finish(result)
        return result

    copy = replace(op)
    copy.kernel = kernel
    return copy
