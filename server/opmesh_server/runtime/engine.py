"""The engine that workers use: each way of calling a function takes its fast path, prepared on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opmesh_server.ops.core.program import Callee, Program
from opmesh_server.ops.core.spec import Spec
from opmesh_server.runtime.generated import generate_function
from opmesh_server.runtime.loops import Loop, Specialize
from opmesh_server.runtime.vectorizer import BlockFunction
from opmesh_server.values.caching import cached_property
from opmesh_server.values.rows import BlockValue, Groups
from opmesh_server.values.tensors import Value


class Compiled:
    def __init__(self, program: Program, specialize: Callable[[Sequence[Spec]], Program]) -> None:
        self.program, self.specialize = program, specialize
        self._loops: dict[Callee, Loop] = {}

    def __call__(self, *arguments: Value) -> Sequence[Value]:
        results: Sequence[Value] = self._generated(*arguments)
        return results

    def on_block(self, size: int, arguments: Sequence[BlockValue]) -> Groups:
        return self._vectorized(size, arguments)

    def repeat_while(self, condition: Callee, values: Sequence[Value]) -> Sequence[Value]:
        if condition not in self._loops:
            self._loops[condition] = Loop(condition.program, self.program, specialize_loop(condition, self))
        return self._loops[condition](values)

    @cached_property
    def _generated(self) -> Callable[..., Any]:
        return generate_function(self.program)

    @cached_property
    def _vectorized(self) -> BlockFunction:
        return BlockFunction(self.program)


def specialize_loop(condition: Callee, body: Callee) -> Specialize:
    return lambda specs: (condition.specialize(specs), body.specialize(specs))
