"""Runs a worker's part of a graph in dataflow order, with independent heavy nodes side by side."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.core.program import Program
from opmesh_server.runtime.threads import allowed_threads
from opmesh_server.values.tensors import Value

# Handing a node to a thread costs about as much as a kernel does on this much input.
_HEAVY_BYTES = 1 << 17


class Schedule:
    """What the runs of one program share."""

    def __init__(self, program: Program) -> None:
        self.program = program
        index_of = {step.op.name: index for index, step in enumerate(program.steps)}
        writer_of = {slot: index for index, step in enumerate(program.steps) for slot in step.outputs}
        self.successors: list[list[int]] = [[] for _ in program.steps]
        self.waits: list[int] = []
        for index, step in enumerate(program.steps):
            before = {writer_of[slot] for slot in step.inputs if slot in writer_of}
            before.update(index_of[name] for name in step.op.node.control_inputs if name in index_of)
            self.waits.append(len(before))
            for earlier in before:
                self.successors[earlier].append(index)
        self.reads = Counter([*program.results, *(slot for step in program.steps for slot in step.inputs)])

    def run(self, arguments: Sequence[Value]) -> list[Value]:
        """If it fails, the caller must cancel the context, to stop the nodes that are still running."""
        run = _Run(self, arguments)
        try:
            return run.finish()
        finally:
            run.close()


class _Run:
    def __init__(self, schedule: Schedule, arguments: Sequence[Value]) -> None:
        self._schedule, self._steps = schedule, schedule.program.steps
        self._slots = dict(zip(schedule.program.parameters, arguments, strict=True))
        self._waits, self._reads = list(schedule.waits), dict(schedule.reads)
        # A heap, so that on one thread the nodes run in the interpreter's order.
        self._ready = [index for index, waits in enumerate(self._waits) if not waits]
        self._running: dict[Future[Value], int] = {}
        self._finished: SimpleQueue[Future[Value] | None] = SimpleQueue()
        self._threads: ThreadPoolExecutor | None = None
        self._context = current_context()

    def finish(self) -> list[Value]:
        finished = self._finished
        self._context.on_cancel(lambda: finished.put(None))
        while self._ready or self._running:
            self._context.raise_if_cancelled()
            if self._ready:
                self._start(heapq.heappop(self._ready))
            elif future := finished.get():
                self._collect(future)
        return [self._slots[slot] for slot in self._schedule.program.results]

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, index: int) -> None:
        step = self._steps[index]
        inputs = [self._slots[slot] for slot in step.inputs]
        for slot in step.inputs:
            self._reads[slot] -= 1
            if not self._reads[slot]:
                del self._slots[slot]
        if step.op.definition.is_asynchronous:
            try:
                future = step.op.kernel(*inputs)
            except Exception as error:
                raise step.op.blame(error) from error
        elif (self._ready or self._running) and _is_heavy(step.op, inputs):
            self._threads = self._threads or ThreadPoolExecutor(allowed_threads(), "node")
            future = self._threads.submit(self._context.run, step.op.run, inputs)
        else:
            self._complete(index, step.op.run(inputs))
            return
        self._running[future] = index
        future.add_done_callback(self._finished.put)

    def _collect(self, future: Future[Value]) -> None:
        index = self._running.pop(future)
        op = self._steps[index].op
        self._complete(index, op.as_sequence(future.result()) if op.definition.is_asynchronous else future.result())

    def _complete(self, index: int, outputs: Sequence[Value]) -> None:
        for slot, value in zip(self._steps[index].outputs, outputs, strict=True):
            if slot in self._reads:
                self._slots[slot] = value
        for successor in self._schedule.successors[index]:
            self._waits[successor] -= 1
            if not self._waits[successor]:
                heapq.heappush(self._ready, successor)


def _is_heavy(op: Operator, inputs: Sequence[Value]) -> bool:
    return bool(op.callees) or any(getattr(value, "nbytes", 0) >= _HEAVY_BYTES for value in inputs)
