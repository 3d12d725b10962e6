"""The process that `_piped.py` starts."""

from __future__ import annotations

import json
import os
import sys
import threading
from contextlib import suppress

from opmesh import _chunks, _piped, _wire
from opmesh._access import Access
from opmesh._connection import Connection
from opmesh._errors import Error
from opmesh.v1.coordinator_pb2 import ReadRequest, ReadResponse


def main() -> None:
    address, access, timeout = json.loads(_piped.read(sys.stdin.buffer)[1])
    request = ReadRequest.FromString(_piped.read(sys.stdin.buffer)[1])
    threading.Thread(target=_exit_with_reader, daemon=True).start()
    access |= {name: bytes.fromhex(access[name]) for name in _piped.PEM_FIELDS if access[name]}
    connection, pipe = Connection(address, Access(**access)), sys.stdout.buffer
    serialize = _chunks.chunk_serializer(ReadResponse.SerializeToString)
    try:
        with connection.calling("the stream", timeout and round(timeout, 3)):
            for response in connection.read(request, timeout):
                _piped.write(pipe, _piped.RESPONSE, serialize(response))
    except Error as error:
        _piped.write(pipe, _piped.FAILURE, _wire.to_detail(error).SerializeToString())
    else:
        _piped.write(pipe, _piped.END)


def _exit_with_reader() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):  # The reader has gone.
        main()
    os._exit(0)  # An ordinary exit would wait for the thread that reads standard input.
