"""Generated and compiled loops against the interpreter."""

import random
import threading

import numpy as np
import pytest

import opmesh
from opmesh import cond, placeholder, while_loop
from opmesh_server.ops.core.context import Context
from opmesh_server.runtime.codegen import Writer
from opmesh_server.runtime.generated import generate_loop
from opmesh_server.runtime.interpreter import Interpreted, interpret
from opmesh_server.runtime.native import NativeLoop
from opmesh_server.runtime.native_tensors import NotCompilable
from tests.support.errors import fails
from tests.support.programs import checked, loop_of, outcome


def random_expression(rng, values, depth):
    if not depth:
        return rng.choice(values)
    a, b = (random_expression(rng, values, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [
            lambda: a + b,
            lambda: a - b * 3,
            lambda: a * b + 1,
            lambda: a // (b % 5 + 1),
            lambda: opmesh.maximum(a, b) % 7,
            lambda: opmesh.where(a < b, a + 2, b),
            lambda: cond(b != 0, lambda: a // b, lambda: a + 1),
            lambda: while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, t * 2 + b), (0, a))[1],
        ]
    )()


@pytest.mark.parametrize(("seed", "dtype"), [*enumerate(["int64", "int32", "uint8", "int8", "float32", "float64"])])
def test_random_loop_gives_the_same_in_all_three_ways(seed, dtype):
    x, y = placeholder(dtype, []), placeholder(dtype, [])

    def body(i, a, b):
        rng = random.Random(seed)
        return i + 1, random_expression(rng, [a, b], 3), random_expression(rng, [a, b, a + b], 3)

    results = while_loop(lambda i, a, b: i < 9, body, (0, x, y))
    interpreted, generated = checked(results, (x, y), Interpreted), checked(results, (x, y))
    native = NativeLoop(*loop_of(generated)).compile()
    for start in np.random.default_rng(seed).integers(0, 100, (10, 2)).astype(dtype):
        expected = Context().run(interpret, interpreted, list(start))
        ended, compiled = native.advance(Context(), [np.int32(0), *start])
        assert ended
        for actual in (compiled, Context().run(interpret, generated, list(start))):
            for got, wanted in zip(actual, expected, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)


def test_failure_in_machine_code_is_the_interpreters(compiled_at_once):
    # No shape is declared: the loop is checked again once its values prove to be scalars.
    bad = placeholder("int64")
    results = while_loop(lambda i, t: i < 3000, lambda i, t: (i + 1, t + 9000 // (bad - i)), (np.int64(0), np.int64(0)))
    program = checked(results, [bad])
    for value in (np.int64(2500), np.int64(-1)):
        assert outcome(program, value) == outcome(checked(results, [bad], Interpreted), value)
    assert "Node 'while/floor_div' (FloorDiv)" in outcome(program, np.int64(0))
    assert len(compiled_at_once) == 3


def test_loop_passes_through_what_it_does_not_use(compiled_at_once):
    results = while_loop(lambda i, text, row: i < 5, lambda i, text, row: (i + 1, text, row), (0, "kept", np.ones(2)))
    assert [value for _, value in outcome(checked(results))] == [5, b"kept", [1, 1]]
    assert compiled_at_once


@pytest.mark.parametrize("is_nested", [False, True])
def test_endless_machine_code_is_cancelled(compiled_at_once, is_nested):
    def endless(start):
        return while_loop(lambda i: i >= 0, lambda i: ((i + 1) % 1000,), (start,))

    results = while_loop(lambda i: i < 9, lambda i: (endless(i)[0],), (0,)) if is_nested else endless(0)
    context = Context()

    def cancel_once_running():
        while not compiled_at_once:
            threading.Event().wait(0.01)
        context.cancel()

    threading.Thread(target=cancel_once_running, daemon=True).start()
    with fails("CANCELLED"):
        context.run(interpret, checked(results), [])


def test_loop_whose_shapes_change_says_why_it_is_not_compiled():
    results = while_loop(
        lambda i, v: i < 3, lambda i, v: (i + 1, opmesh.concat([v, v], 0, name="grow")), (0, np.ones(1))
    )
    with pytest.raises(NotCompilable, match=r"'grow' \(ConcatV2\) works on float64\[\?\]"):
        NativeLoop(*loop_of(checked(results)))
    assert outcome(checked(results))[1][1] == [1] * 8


def test_generated_source_holds_nothing_from_the_graph(monkeypatch):
    sources, define = [], Writer.define
    monkeypatch.setattr(Writer, "define", lambda writer: sources.append(writer.source) or define(writer))
    results = while_loop(
        lambda i, s: i < 987654, lambda i, s: (i + 1, opmesh.identity(s + "');x", name="secret")), (0, "")
    )
    generate_loop(*loop_of(checked(results)))
    assert sources and not any(text in sources[0] for text in ("secret", "');x", "987654"))


def test_branches_nested_deeper_than_python_allows():
    x = placeholder("int32", [])

    def nested(depth):
        return cond(x > depth, lambda: nested(depth + 1), lambda: opmesh.constant(depth)) if depth < 25 else x

    assert [outcome(checked([nested(0)], [x]), value)[0][1] for value in (3, 22, 99)] == [3, 22, 99]
