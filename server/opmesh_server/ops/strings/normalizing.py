"""Changing case and stripping whitespace."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow.compute as pc

from opmesh_server.ops.core.definition import Kernel, OpDef, Operator
from opmesh_server.ops.strings.buffers import FEW, as_text, from_list, holds_any, is_ascii, to_list
from opmesh_server.ops.strings.family import mapping_op, one_of
from opmesh_server.values.strings import Strings


def _bytewise(on_one: Callable[[bytes], bytes], on_many: Kernel) -> Callable[[Strings], Strings]:
    def apply(strings: Strings) -> Strings:
        if strings.size <= FEW:
            return from_list([on_one(item) for item in to_list(strings)], strings.shape)
        return Strings.from_arrow(on_many(as_text(strings)), strings.shape)

    return apply


strip = _bytewise(bytes.strip, pc.ascii_trim_whitespace)


def _case_op(op_type: str, on_ascii: Callable[[Strings], Strings], on_unicode: Callable[[str], str]) -> OpDef:
    def on_utf8(strings: Strings) -> Strings:
        if is_ascii(strings) and not holds_any(strings, b"\0"):
            return on_ascii(strings)
        # Arrow maps one code point to one, but ß must become SS. TensorFlow reads only up to the first zero byte.
        texts = (item.partition(b"\0")[0].decode(errors="replace") for item in to_list(strings))
        return from_list([on_unicode(text).encode() for text in texts], strings.shape)

    def create(op: Operator) -> Kernel:
        return on_utf8 if op.attrs["encoding"] else on_ascii

    return mapping_op(op_type, create, verify=one_of("encoding", b"", b"utf-8"), encoding=b"")


OPS = (
    _case_op("StringLower", _bytewise(bytes.lower, pc.ascii_lower), str.lower),
    _case_op("StringUpper", _bytewise(bytes.upper, pc.ascii_upper), str.upper),
    mapping_op("StringStrip", lambda op: strip),
)
