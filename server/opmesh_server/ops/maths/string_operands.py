"""Addition and equality of string tensors, with broadcasting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opmesh_server.ops.strings.buffers import check_joined_size
from opmesh_server.values import limits
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Tensor, broadcast_to

_NO_SEPARATOR = pa.scalar(b"", pa.large_binary())


def concatenate(x: Strings, y: Strings) -> Strings:
    if not (x.shape or y.shape):
        left, right = x.item(), y.item()
        limits.check_text(len(left) + len(right))
        return Strings.scalar(left + right)
    shape = np.broadcast_shapes(x.shape, y.shape)
    check_joined_size((x, y), math.prod(shape))
    joined = pc.binary_join_element_wise(_operand(x, shape), _operand(y, shape), _NO_SEPARATOR)
    return Strings.from_arrow(joined, shape)


def equal(x: Strings, y: Strings) -> Tensor:
    if not (x.shape or y.shape):
        return np.bool_(x.item() == y.item())
    shape = np.broadcast_shapes(x.shape, y.shape)
    return pc.equal(_operand(x, shape), _operand(y, shape)).to_numpy(zero_copy_only=False).reshape(shape)


def not_equal(x: Strings, y: Strings) -> Tensor:
    return ~equal(x, y)


def _operand(strings: Strings, shape: tuple[int, ...]) -> Any:
    if strings.size == 1 and any(size != 1 for size in shape):
        return pa.scalar(strings.item(), pa.large_binary())  # Arrow repeats a scalar without copying it.
    return broadcast_to(strings, shape).to_arrow()
