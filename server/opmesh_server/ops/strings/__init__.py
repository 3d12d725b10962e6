"""Ops on strings. They work on offsets and bytes, through Arrow or NumPy wherever those give TensorFlow's answer."""

from opmesh_server.ops.core.definition import OpDef
from opmesh_server.ops.strings import (
    crossing,
    csv,
    digests,
    encodings,
    hashing,
    joining,
    keyed_hashing,
    ngrams,
    normalizing,
    numbers,
    reduce_join,
    regex,
    splitting,
    substrings,
    tensor_text,
    unicode,
)

OPS: tuple[OpDef, ...] = (
    *crossing.OPS,
    *csv.OPS,
    *digests.OPS,
    *encodings.OPS,
    *hashing.OPS,
    *joining.OPS,
    *keyed_hashing.OPS,
    *ngrams.OPS,
    *normalizing.OPS,
    *numbers.OPS,
    reduce_join.REDUCE_JOIN,
    *regex.OPS,
    *splitting.OPS,
    *substrings.OPS,
    *tensor_text.OPS,
    *unicode.OPS,
)
