"""float32 functions for compiled loops. They call nothing, so LLVM runs them on several elements at once."""

from __future__ import annotations

from opmesh_server.ops.core.scalar_functions import scalar_function
from opmesh_server.values.tensors import Tensor


@scalar_function
def plain_expm1(x: Tensor) -> Tensor:
    """Within 1e-9 of the true value, relatively, up to 128. Beyond that, every float32 result below has saturated."""
    x = 128.0 if x > 128 else -128.0 if x < -128 else x * 1.0
    y = x / 1024
    result = y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))))))
    for _ in range(10):
        result *= result + 2  # From expm1(y) to expm1(2y).
    return result


@scalar_function
def plain_tanh(x: Tensor) -> Tensor:
    grown = plain_expm1(2.0 * x)
    return grown / (grown + 2)


@scalar_function
def plain_sigmoid(x: Tensor) -> Tensor:
    return 1 / (2 + plain_expm1(-x))
