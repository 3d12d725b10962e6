"""Takes in the tensors of a call, and refuses one that is too large before it has all arrived."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from google.protobuf.message import Message

from opmesh import _chunks
from opmesh._codec import Packed
from opmesh._errors import Error
from opmesh_server.values import limits
from opmesh_server.values.codec import check_claimed_size

M = TypeVar("M", bound=Message)


def take_tensors(head: M, rest: Iterator[M], field: str = "tensors") -> list[Packed]:
    return [_taken(packed) for packed in _chunks.arriving(head, rest, field)]


def _taken(packed: Packed) -> Packed:
    pieces, size = [], 0
    try:
        check_claimed_size(packed)
        # The header of strings does not give their length, and any header may lie.
        for piece in packed.pieces:
            size += len(piece)
            limits.TENSOR_BYTES.check(size, "what has arrived of it")
            pieces.append(piece)
    except Error as error:
        raise Error(error.code, f"'{packed.name}' is refused: {error.cause}", error.remedy) from None
    return replace(packed, pieces=pieces)
