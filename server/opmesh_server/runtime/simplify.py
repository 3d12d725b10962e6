"""Takes out of a program what the fast paths need not run."""

from __future__ import annotations

from dataclasses import replace

from opmesh_server.ops.core.definition import Effect
from opmesh_server.ops.core.program import Program, Step
from opmesh_server.values.tensors import Value


def simplify(program: Program) -> Program:
    """Drop identities, and steps whose outputs are already known. The latter's slots are left to `constants`."""
    same_as: dict[int, int] = {}
    steps = []
    for step in program.steps:
        inputs = tuple(same_as.get(slot, slot) for slot in step.inputs)
        if step.op.definition.is_identity:
            same_as.update(zip(step.outputs, inputs, strict=True))
        elif not _is_known(step):
            steps.append(Step(step.op, inputs, step.outputs))
    return replace(program, steps=tuple(steps), results=tuple(same_as.get(slot, slot) for slot in program.results))


def constants(program: Program) -> dict[int, Value]:
    """The values of the slots that a simplified program reads and never writes."""
    read = {*program.results, *(slot for step in program.steps for slot in step.inputs)}
    written = {*program.parameters, *(slot for step in program.steps for slot in step.outputs)}
    return {slot: program.specs[slot].value for slot in sorted(read - written)}


def last_uses(program: Program) -> list[list[int]]:
    """For each step, the slots that nothing needs once it has run."""
    last = {slot: index for index, step in enumerate(program.steps) for slot in (*step.outputs, *step.inputs)}
    dead: list[list[int]] = [[] for _ in program.steps]
    for slot in last.keys() - program.results:
        dead[last[slot]].append(slot)
    return dead


def _is_known(step: Step) -> bool:
    outputs = step.op.outputs
    return step.op.effect is Effect.PURE and bool(outputs) and all(spec.value is not None for spec in outputs)
