"""Runs one node at a time. This defines what a graph means, and the faster ways are tested against it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.draws import for_rows
from opmesh_server.ops.core.program import Callee, Program
from opmesh_server.ops.core.spec import Spec
from opmesh_server.values import rows
from opmesh_server.values.rows import BlockValue, Groups
from opmesh_server.values.tensors import Value, is_true


def interpret(program: Program, arguments: Sequence[Value]) -> list[Value]:
    slots = dict(zip(program.parameters, arguments, strict=True))
    for step in program.steps:
        slots.update(zip(step.outputs, step.op.run([slots[slot] for slot in step.inputs]), strict=True))
    return [slots[slot] for slot in program.results]


class Interpreted:
    """The engine that interprets functions too."""

    def __init__(self, program: Program, specialize: Callable[[Sequence[Spec]], Program]) -> None:
        self.program, self.specialize = program, specialize

    def __call__(self, *arguments: Value) -> Sequence[Value]:
        return interpret(self.program, arguments)

    def on_block(self, size: int, arguments: Sequence[BlockValue]) -> Groups:
        return rows.from_elements([for_rows([index], self, *rows.element(arguments, index)) for index in range(size)])

    def repeat_while(self, condition: Callee, values: Sequence[Value]) -> Sequence[Value]:
        context = current_context()
        while is_true(condition(*values)[0]):
            context.raise_if_cancelled()
            values = self(*values)
        return values
