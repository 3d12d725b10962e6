"""Values to and from their wire form."""

from __future__ import annotations

from opmesh import _codec
from opmesh._codec import Packed
from opmesh._dtypes import DType
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Value


def pack_value(value: Value, name: str = "") -> Packed:
    return (
        _codec.pack_strings(value.offsets, value.data, value.shape, name)
        if isinstance(value, Strings)
        else _codec.pack(value, name)
    )


def unpack_value(packed: Packed) -> Value:
    if packed.dtype is DType.string:
        return Strings(*_codec.unpack_strings(packed), packed.shape)
    return _codec.unpack(packed)[()]  # A NumPy scalar computes ten times as fast as an array of rank 0.
