"""The special functions that NumPy lacks: those of the `math` module, applied to each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from opmesh_server.ops.core.definition import Kernel
from opmesh_server.ops.core.scalar_functions import scalar_function
from opmesh_server.ops.core.signature import FLOATS
from opmesh_server.ops.maths.formulas import UNARY, Formula, elementwise_op
from opmesh_server.values.tensors import Tensor

# Python is done with fewer elements than this in a millisecond, while numba takes about a second to start.
_WORTH_COMPILING = 4096
_LGAMMA_OVERFLOWS = 2.5e305


@scalar_function
def erf(x: float) -> float:
    return math.erf(x)


@scalar_function
def erfc(x: float) -> float:
    return math.erfc(x)


@scalar_function
def lgamma(x: float) -> float:
    # Python raises at the poles and on overflow.
    if np.float64(x) > _LGAMMA_OVERFLOWS or (x <= 0 and x == np.floor(x)):
        return math.inf
    return math.lgamma(x)


@cache
def _compiled(function: Callable[[float], float]) -> Kernel:
    import numba

    ufunc: Kernel = numba.vectorize(["float64(float64)"])(function)
    return ufunc


def _each_element(function: Callable[[float], float]) -> Formula:
    def run(x: Tensor) -> Tensor:
        if x.size >= _WORTH_COMPILING:
            return _compiled(function)(x).astype(x.dtype, copy=False)
        return np.array(list(map(function, x.ravel().tolist()))).astype(x.dtype).reshape(x.shape)

    return Formula(run, f"$T({function.__name__}({{0}}))")


OPS = tuple(
    elementwise_op(op_type, UNARY, {FLOATS: _each_element(function)})
    for op_type, function in (("Erf", erf), ("Erfc", erfc), ("Lgamma", lgamma))
)
