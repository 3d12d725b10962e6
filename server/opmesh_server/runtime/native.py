"""Loops over scalars as machine code, through numba."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from opmesh._dtypes import DType
from opmesh_server.ops.core.context import Context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.core.program import Program
from opmesh_server.ops.core.scalar_functions import SCALAR_FUNCTIONS
from opmesh_server.ops.core.spec import Spec
from opmesh_server.runtime.codegen import Writer, is_machine_scalar
from opmesh_server.runtime.simplify import simplify
from opmesh_server.values.tensors import Value

# Machine code cannot be interrupted, so it returns after about this many lines: some tens of milliseconds.
_LINES_PER_SLICE = 1 << 24
_MIN_FUEL = 16

# LLVM never frees code, so there is nothing to gain by evicting from this.
_compiled: dict[Hashable, Callable[..., Any]] = {}


class NotCompilable(Exception):
    """Says why a loop stays in Python."""


class _NativeWriter(Writer):
    """Every iteration of every loop burns fuel. Without any, the function returns the outer loop's last whole state."""

    out_of_fuel = ""

    def narrowed(self, expression: str, dtype: DType) -> str:
        if dtype.numpy.kind == "i" and re.fullmatch(r"[cv\d ()*+-]+", expression):
            # numba tells LLVM that signed sums and products never overflow, so `x + 1 < x` would be taken as false.
            expression = re.sub(r"[cv]\d+", r"np.uint64(\g<0>)", expression)
        # numba widens small types in arithmetic, where NumPy wraps them.
        return f"np.{'bool_' if dtype is DType.bool else dtype}({expression})"

    def truth(self, name: str, spec: Spec) -> str:
        if not is_machine_scalar(spec):
            raise NotCompilable(f"a condition is {spec}")
        return name

    def write_kernel_call(self, op: Operator, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        other = next((spec for spec in (*op.inputs, *op.outputs) if not is_machine_scalar(spec)), None)
        raise NotCompilable(f"'{op.name}' ({op.node.op}) {f'works on {other}' if other else 'has no compiled form'}")

    def write_loop(self, op: Operator, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        if not all(map(is_machine_scalar, op.outputs)):
            self.write_kernel_call(op, inputs, outputs)
        self.assign(outputs, inputs)
        with self.block("while True:"):
            self.write_iteration(op.callees["cond"].program, op.callees["body"].program, outputs, leave="break")
            self.line("fuel -= 1")
            self.line(self.out_of_fuel)

    def bind(self, value: object) -> str:
        if not isinstance(value, np.generic) or not is_machine_scalar(Spec(DType.from_numpy(value.dtype), ())):
            raise NotCompilable("it has a constant that is not a scalar number")
        return super().bind(value)


class NativeLoop:
    """Writing one is quick, and raises NotCompilable. `compile` is slow."""

    def __init__(self, condition: Program, body: Program) -> None:
        self._live = _live_variables(simplify(condition), simplify(body))
        before, after = body.parameter_specs, body.result_specs
        self._dtypes = [before[index].dtype.numpy for index in self._live]
        self._writer = writer = _NativeWriter(len(before))
        state = ", ".join(writer.parameters[index] for index in self._live)
        writer.out_of_fuel = f"if fuel <= 0: return False, iterations, {state}"
        with writer.block(f"def generated(fuel, {state}):"):
            writer.line("iterations = 0")
            with writer.block("while True:"):
                writer.write_iteration(condition, body, writer.parameters, leave=f"return True, iterations, {state}")
                writer.line("iterations += 1")
                writer.line("fuel -= 1")
                writer.line(writer.out_of_fuel)
        for index in self._live:
            if not (is_machine_scalar(before[index]) and is_machine_scalar(after[index])):
                raise NotCompilable(
                    f"loop variable {index} is {after[index] if before[index].shape == () else before[index]}"
                )

    def compile(self) -> NativeLoop:
        writer = self._writer
        values = [value for name, value in writer.namespace.items() if re.fullmatch(r"c\d+", name)]
        key = writer.source, tuple(self._dtypes), tuple((value.dtype, value.tobytes()) for value in values)
        if key not in _compiled:
            numba = _load_numba()
            signature = (numba.int64, *map(numba.from_dtype, self._dtypes))
            _compiled[key] = numba.njit(signature, nogil=True, error_model="numpy")(writer.define())
        self._function = _compiled[key]
        return self

    def advance(self, context: Context, values: Sequence[Value]) -> tuple[bool, Sequence[Value]]:
        """Run the loop as far as machine code can take it. Returns whether it has ended, and its state.

        It stops just short of an iteration that fails, so that Python can run that one and name the node. It also
        stops at an iteration whose inner loops are too long for one slice.
        """
        values = list(values)
        fuel = _LINES_PER_SLICE // len(self._writer.lines)
        while fuel >= _MIN_FUEL and not context.cancelled:
            try:
                ended, iterations, *state = self._function(fuel, *(values[index][()] for index in self._live))
            except (ValueError, ArithmeticError):
                fuel //= 4
                continue
            for index, dtype, value in zip(self._live, self._dtypes, state, strict=True):
                values[index] = dtype.type(value)
            if ended or not iterations:
                return ended, values
        return False, values


def _live_variables(condition: Program, body: Program) -> list[int]:
    """All but the loop variables that are only passed along, which may be of any type."""
    read = [{slot for step in program.steps for slot in step.inputs} for program in (condition, body)]
    read[0].update(condition.results)
    read[1].update(result for result, own in zip(body.results, body.parameters, strict=True) if result != own)
    return [
        index
        for index, (in_condition, in_body) in enumerate(zip(condition.parameters, body.parameters, strict=True))
        if in_condition in read[0] or in_body in read[1] or body.results[index] != in_body
    ]


@cache
def _load_numba() -> Any:
    import numba
    import numba.extending

    for function in SCALAR_FUNCTIONS.values():
        numba.extending.register_jitable(error_model="numpy")(function)
    return numba
