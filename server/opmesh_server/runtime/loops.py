"""Runs a While: at once as generated Python, and as machine code from when it has proved hot."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from opmesh._dtypes import Shape
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.program import Program
from opmesh_server.ops.core.spec import Spec
from opmesh_server.runtime.generated import generate_loop
from opmesh_server.runtime.native import NativeLoop, NotCompilable
from opmesh_server.values.tensors import Value

# Compiling takes a few times as long, so a loop that has had less than this, over all its runs, is left alone.
HOT_AFTER_SECONDS = 0.1
_FIRST_SLICE, _LONGEST_SLICE = 64, 8192

_compiler = ThreadPoolExecutor(1, "compiler")
_log = logging.getLogger(__name__)
_NEVER: Future[NativeLoop | None] = Future()
_NEVER.set_result(None)

# Gives a loop's condition and body, checked for exacter shapes than the graph states.
Specialize = Callable[[Sequence[Spec]], tuple[Program, Program]]


class Loop:
    def __init__(self, condition: Program, body: Program, specialize: Specialize) -> None:
        self._in_python = generate_loop(condition, body)
        self._specs, self._specialize = body.parameter_specs, specialize
        self._seconds_in_python = 0.0
        # By which of the loop's variables are scalars. None where the loop cannot be compiled.
        self._native: dict[tuple[Shape, ...], Future[NativeLoop | None]] = {}

    def __call__(self, values: Sequence[Value]) -> Sequence[Value]:
        context, iterations = current_context(), _FIRST_SLICE
        may_go_native, ended = True, False
        while not ended:
            context.raise_if_cancelled()
            compiling = self._native_form(values) if may_go_native and self._is_hot else None
            if compiling and compiling.done() and (native := compiling.result()):
                ended, values = native.advance(context, values)
                may_go_native = False
                continue
            started = time.perf_counter()
            ended, values = self._in_python(context, iterations, *values)
            elapsed = time.perf_counter() - started
            self._seconds_in_python += elapsed
            iterations = min(2 * iterations, _LONGEST_SLICE)
            if compiling and not ended and not compiling.done():
                # The compiler drops the GIL thousands of times, and would barely move against a loop that never rests.
                wait([compiling], timeout=elapsed)
        return values

    @property
    def _is_hot(self) -> bool:
        return self._seconds_in_python >= HOT_AFTER_SECONDS

    def _native_form(self, values: Sequence[Value]) -> Future[NativeLoop | None]:
        shapes = tuple(() if getattr(value, "shape", None) == () else None for value in values)
        if shapes not in self._native:
            specs = [Spec(spec.dtype, spec.shape or shape) for spec, shape in zip(self._specs, shapes, strict=True)]
            try:
                self._native[shapes] = _compiler.submit(_compile, NativeLoop(*self._specialize(specs)))
            except NotCompilable:
                self._native[shapes] = _NEVER
        return self._native[shapes]


def _compile(loop: NativeLoop) -> NativeLoop | None:
    try:
        return loop.compile()
    except Exception:
        _log.exception("numba could not compile a loop, so it stays in Python")
        return None


def why_not_native(specs: Sequence[Spec], specialize: Specialize) -> str | None:
    """What would keep a hot loop in Python, supposing that its variables of unknown rank turn out to be scalars."""
    try:
        NativeLoop(*specialize([Spec(spec.dtype, spec.shape or ()) for spec in specs]))
    except NotCompilable as reason:
        return str(reason)
    return None
