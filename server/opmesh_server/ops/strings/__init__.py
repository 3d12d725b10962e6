"""Ops on strings. They work on offsets and bytes, through Arrow or NumPy wherever those give TensorFlow's answer."""

from opmesh_server.ops.core.definition import OpDef
from opmesh_server.ops.strings import (
    csv,
    encodings,
    hashing,
    joining,
    ngrams,
    normalizing,
    numbers,
    reduce_join,
    regex,
    splitting,
    substrings,
    unicode,
)

OPS: tuple[OpDef, ...] = (
    *csv.OPS,
    *encodings.OPS,
    *hashing.OPS,
    *joining.OPS,
    *ngrams.OPS,
    *normalizing.OPS,
    *numbers.OPS,
    reduce_join.REDUCE_JOIN,
    *regex.OPS,
    *splitting.OPS,
    *substrings.OPS,
    *unicode.OPS,
)
