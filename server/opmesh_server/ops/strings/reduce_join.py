"""ReduceJoin: joins a tensor's strings along some of its axes.

Every case is the same two steps: transpose so that the joined axes come last, then join runs of neighbours. A few
strings go through Python, a block of them through Arrow, and a large tensor through a loop that does both at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from opmesh._dtypes import DType, Shape
from opmesh._errors import Error, invalid
from opmesh._strings_codec import Bytes, Offsets
from opmesh_server.ops.core.definition import Kernel, OpDef, Operator
from opmesh_server.ops.core.vectorizing import on_rows
from opmesh_server.ops.strings.buffers import FEW, from_list, join_runs, to_list, words_at_each_byte
from opmesh_server.ops.strings.compiling import Loop, reads, writes
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Indices, Tensor, zeros

# From this many strings on, the compiled loop is worth loading. A dataset's blocks stay below it.
COMPILE_FROM = 1 << 19
# The compiled loop works on this many runs, and this many strings of each, at a time.
_TILE = 64


class _Plan(NamedTuple):
    order: tuple[int, ...]  # The input's axes: the kept ones, then the joined ones from slowest to fastest.
    is_in_order: bool  # Transposing to `order` would move nothing.
    run_length: int  # How many strings make one result.
    shape: tuple[int, ...]


def create_reduce_join(op: Operator, block_axes: int = 0) -> Kernel:
    separator, keep_dims = op.attrs["separator"], op.attrs["keep_dims"]

    def reduce_join(strings: Strings, axes: Tensor) -> Strings:
        plan = _plan(strings.shape, tuple(axes.ravel().tolist()), keep_dims, block_axes)
        return _join(strings, plan, separator)

    return reduce_join


def infer_reduce_join(op: Operator) -> Sequence[Shape]:
    strings, axes = op.inputs
    if strings.shape is None:
        return [None]
    if axes.value is not None:
        joined = _joined_axes(axes.value.ravel().tolist(), len(strings.shape))
        return [_result_shape(strings.shape, joined, op.attrs["keep_dims"])]
    return [(None,) * len(strings.shape) if op.attrs["keep_dims"] else None]


def _joined_axes(axes: Sequence[int], rank: int) -> list[int]:
    joined: list[int] = []
    for axis in axes:
        if not -rank <= axis < rank:
            remedy = f"use axes from {-rank} to {rank - 1}" if rank else "give a scalar an empty list of axes"
            raise Error(StatusCode.OUT_OF_RANGE, f"there is no axis {axis} in a tensor of rank {rank}", remedy)
        if axis % rank in joined:
            raise invalid(f"axis {axis % rank} is listed twice in {list(axes)}", "list each axis once")
        joined.append(axis % rank)
    return joined


def _result_shape(shape: tuple[Tensor, ...], joined: Sequence[int], keep_dims: bool) -> tuple[Tensor, ...]:
    return tuple(1 if axis in joined else size for axis, size in enumerate(shape) if keep_dims or axis not in joined)


@lru_cache(maxsize=1024)
def _plan(shape: tuple[int, ...], axes: tuple[int, ...], keep_dims: bool, block_axes: int) -> _Plan:
    joined = [axis + block_axes for axis in _joined_axes(axes, len(shape) - block_axes)]
    # The axis that is listed first is joined first, so it is the one that varies fastest.
    order = (*(axis for axis in range(len(shape)) if axis not in joined), *reversed(joined))
    moving = [axis for axis in order if shape[axis] != 1]
    run_length = math.prod(shape[axis] for axis in joined)
    return _Plan(order, moving == sorted(moving), run_length, _result_shape(shape, joined, keep_dims))


def _join(strings: Strings, plan: _Plan, separator: bytes) -> Strings:
    size, run_length = strings.size, plan.run_length
    if not size:
        return zeros(plan.shape, DType.string)  # type: ignore[no-any-return]
    if plan.is_in_order and (run_length == 1 or not separator):
        return Strings(np.ascontiguousarray(strings.offsets[::run_length]), strings.data, plan.shape)
    if size >= COMPILE_FROM:
        return _join_compiled(strings, plan, separator)
    positions = None if plan.is_in_order else strings.positions().transpose(plan.order)
    if size <= FEW:
        items = to_list(strings)
        if positions is not None:
            items = [items[position] for position in positions.ravel().tolist()]
        return from_list([separator.join(items[at : at + run_length]) for at in range(0, size, run_length)], plan.shape)
    if positions is not None:
        strings = strings.pick(positions)
    return join_runs(strings, np.arange(0, size + 1, run_length), separator).reshape(plan.shape)


def _join_compiled(strings: Strings, plan: _Plan, separator: bytes) -> Strings:
    """Sees the transposed tensor as lanes, each a stretch of one result whose strings lie evenly apart in the input."""
    *outer, (lane_length, step) = _strided_axes(strings.shape, plan)
    firsts = np.zeros(1, np.int64)
    for size, stride in outer:
        firsts = np.add.outer(firsts, np.arange(0, size * stride, stride)).ravel()
    lanes_per_result = plan.run_length // lane_length

    bounds = np.empty(firsts.size + 1, np.int64)
    _MEASURE_LANES(strings.offsets, firsts, lane_length, step, lanes_per_result, len(separator), bounds)
    joined = np.empty(bounds[-1], np.uint8)
    padded = np.frombuffer(separator + bytes(8), np.uint8)
    _COPY_LANES(
        *(strings.offsets, strings.data, words_at_each_byte(strings.data)),
        *(firsts, lane_length, step, bounds),
        *(padded[: len(separator)], words_at_each_byte(padded)[0]),
        *(joined, words_at_each_byte(joined)),
    )
    return Strings(np.ascontiguousarray(bounds[::lanes_per_result]), joined, plan.shape)


def _strided_axes(shape: tuple[int, ...], plan: _Plan) -> list[tuple[int, int]]:
    """The size and stride of each axis of the transposed tensor. Neighbours are merged, to make the lanes long."""
    axes = [(shape[axis], math.prod(shape[axis + 1 :])) for axis in plan.order if shape[axis] != 1]
    length, step = axes.pop()
    while length < plan.run_length and axes[-1][1] == length * step:
        length *= axes.pop()[0]
    return [*axes, (length, step)]


def _measure_lanes(
    offsets: Offsets, firsts: Indices, length: int, step: int, per_result: int, separator_size: int, bounds: Offsets
) -> None:
    """Find where each lane starts in the output. A separator follows every string but the last of a result."""
    bounds[:] = 0
    if step == 1:
        for lane in range(firsts.size):
            bounds[lane + 1] = offsets[firsts[lane] + length] - offsets[firsts[lane]]
    else:
        for first_lane in range(0, firsts.size, _TILE):
            for first_item in range(0, length, _TILE):
                for lane in range(first_lane, min(first_lane + _TILE, firsts.size)):
                    size = 0
                    for item in range(first_item, min(first_item + _TILE, length)):
                        at = firsts[lane] + item * step
                        size += offsets[np.uint64(at + 1)] - offsets[np.uint64(at)]
                    bounds[lane + 1] += size
    lanes_left, total = per_result, 0
    for lane in range(firsts.size):
        total += bounds[lane + 1] + length * separator_size
        lanes_left -= 1
        if not lanes_left:
            lanes_left, total = per_result, total - separator_size
        bounds[lane + 1] = total


def _copy_lanes(
    offsets: Offsets,
    data: Bytes,
    words: NDArray[np.uint64],
    firsts: Indices,
    length: int,
    step: int,
    bounds: Offsets,
    separator: Bytes,
    separator_word: np.uint64,
    joined: Bytes,
    joined_words: NDArray[np.uint64],
) -> None:
    """Fill in the lanes, tile by tile: one lane at a time would fetch each cache line of the input many times.

    Indices are cast to unsigned because numba otherwise tests each for being negative.
    """
    cursors = np.empty(_TILE, np.int64)
    for first_lane in range(0, firsts.size, _TILE):
        for first_item in range(0, length, _TILE):
            for lane in range(first_lane, min(first_lane + _TILE, firsts.size)):
                to, end = cursors[lane - first_lane] if first_item else bounds[lane], bounds[lane + 1]
                # Lanes that fit in one tile are written in order, so each may spill into the next.
                room = joined.size if length <= _TILE else end
                at = firsts[lane] + first_item * step
                for _ in range(min(_TILE, length - first_item)):
                    start, stop = offsets[np.uint64(at)], offsets[np.uint64(at + 1)]
                    size, at = stop - start, at + step
                    if stop + 16 <= data.size and to + size + 16 <= room:
                        # Sixteen bytes at a time, whatever the size: a short string then costs no mispredicted
                        # branch, and what follows overwrites the excess.
                        done = 0
                        while True:
                            joined_words[np.uint64(to + done)] = words[np.uint64(start + done)]
                            joined_words[np.uint64(to + done + 8)] = words[np.uint64(start + done + 8)]
                            done += 16
                            if done >= size:
                                break
                        to += size
                        if separator.size <= 8:
                            joined_words[np.uint64(to)] = separator_word
                            to += separator.size
                            continue
                    else:
                        for byte in range(size):
                            joined[to + byte] = data[start + byte]
                        to += size
                    for byte in range(min(separator.size, end - to)):
                        joined[to + byte] = separator[byte]
                    to += separator.size
                cursors[lane - first_lane] = to


_MEASURE_LANES = Loop(_measure_lanes, [reads("int64"), reads("int64"), *["int64"] * 4, writes("int64")])
_COPY_LANES = Loop(
    _copy_lanes,
    [
        *(reads("int64"), reads("uint8"), reads("uint64", "A")),
        *(reads("int64"), "int64", "int64", reads("int64")),
        *(reads("uint8"), "uint64"),
        *(writes("uint8"), writes("uint64", "A")),
    ],
)

REDUCE_JOIN = OpDef(
    "ReduceJoin",
    "inputs: string, reduction_indices: int32",
    "output: string",
    attrs={"keep_dims": False, "separator": b""},
    create=create_reduce_join,
    infer_shape=infer_reduce_join,
    vectorize=on_rows(lambda op: create_reduce_join(op, block_axes=1), shared=("reduction_indices",)),
)
