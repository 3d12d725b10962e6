"""Applies a stage's function to blocks, with the errors that it would give one element at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence

from grpc import StatusCode

from opmesh._errors import Error
from opmesh_server.data.dataset import MAX_BLOCK_BYTES, MAX_BLOCK_ROWS, Dataset, Scope, require_dtypes
from opmesh_server.data.pacer import Pacer
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.core.program import Callee, Linker
from opmesh_server.ops.core.spec import Spec
from opmesh_server.values import rows
from opmesh_server.values.block import Block
from opmesh_server.values.rows import Group, Groups
from opmesh_server.values.tensors import Value


def link_element_function(attr: str) -> Callable[[Operator, Linker], Mapping[str, Callee]]:
    """The function takes an element's components, of any shape, and then the node's captured inputs."""

    def link(op: Operator, linker: Linker) -> Mapping[str, Callee]:
        captures = [op.inputs[at] for at in op.input_positions("other_arguments")]
        dtypes = list(linker.function(op.attrs[attr]).parameters.values())
        components = [Spec(dtype) for dtype in dtypes[: len(dtypes) - len(captures)]]
        return {attr: linker.link(op.attrs[attr], [*components, *captures])}

    return link


class ElementFunction:
    """One node's function. It is shared by all the node's datasets, and learns a good block size for them."""

    def __init__(self, op: Operator) -> None:
        (self.callee,) = op.callees.values()
        self._op = op
        self._pacer = Pacer(size=16, max_size=MAX_BLOCK_ROWS, target_seconds=0.1, target_bytes=MAX_BLOCK_BYTES)

    def bind(self, source: Dataset, arguments: Sequence[Value]) -> list[Value]:
        """Check that the function suits its input, and return the captures among the node's arguments."""
        captures = [arguments[at] for at in self._op.input_positions("other_arguments")]
        taken = [spec.dtype for spec in self.callee.program.parameter_specs]
        require_dtypes("its input gives", source.dtypes, taken[: len(taken) - len(captures)])
        return captures

    def block_size(self, scope: Scope) -> int:
        return 1 if scope.lockstep else self._pacer.size

    def apply_to_prefix(self, block: Block, captures: Sequence[Value]) -> Block:
        """The results for one or more of the block's first elements. Raises only if the very first one fails."""
        while block.size > 1:
            started = time.perf_counter()
            try:
                results = self._apply_to_all(block, captures)
            except Exception:
                # Some element fails. Smaller parts deliver those before it, and then it is run on its own.
                current_context().raise_if_cancelled()
                self._pacer.size = max(1, block.size // 8)
                block = block.slice(0, self._pacer.size)
            else:
                self._pacer.record(block.size, time.perf_counter() - started, max(block.nbytes, results.nbytes))
                return results
        started = time.perf_counter()
        results = Block.from_groups(rows.from_elements([self.apply(block.element(0), captures)]))
        self._pacer.record(1, time.perf_counter() - started, max(block.nbytes, results.nbytes))
        return results

    def apply(self, element: Sequence[Value], captures: Sequence[Value]) -> Sequence[Value]:
        try:
            return self.callee(*element, *captures)
        except Exception as error:
            raise self._op.blame(error) from None

    def _apply_to_all(self, block: Block, captures: Sequence[Value]) -> Block:
        results = [
            Group(indices[group.indices], group.values)
            for indices, values in block.groups()
            for group in self.callee.on_block(len(indices), [*values, *captures])
        ]
        return Block.from_groups(Groups(results))


def recoded(error: Error, code: StatusCode) -> Error:
    """OUT_OF_RANGE means "the end" to TensorFlow's iterators, so a function's own is reported under another code."""
    if error.code is not StatusCode.OUT_OF_RANGE:
        return error
    return Error(code, error.cause, error.remedy, node=error.node, op=error.op)
