"""The workers' way to files. Relative names are resolved against the data root."""

from __future__ import annotations

import glob
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from grpc import StatusCode

from opmesh._errors import Error, invalid
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Effect, OpDef
from opmesh_server.ops.core.vectorizing import PerElement
from opmesh_server.values.strings import Strings

# zlib's `wbits` for each of TensorFlow's compression types.
COMPRESSIONS = {b"": 0, b"GZIP": zlib.MAX_WBITS | 16, b"ZLIB": zlib.MAX_WBITS}

_OS_ERRORS: dict[type[OSError], tuple[StatusCode, str]] = {
    FileNotFoundError: (StatusCode.NOT_FOUND, "check the name, and that every worker can see the file"),
    PermissionError: (StatusCode.PERMISSION_DENIED, "let the workers' user read it"),
    IsADirectoryError: (StatusCode.FAILED_PRECONDITION, "name the files in it"),
}


def resolve(name: str) -> Path:
    return current_context().data_roots.resolve(name)


def file_names(names: Strings) -> list[str]:
    if names.ndim > 1:
        raise invalid(f"its file names have the shape {list(names.shape)}", "give a scalar or a vector")
    return [os.fsdecode(name) for name in names.ravel().tolist()]


def size_or_zero(name: str) -> int:
    """A file that cannot be read is reported when its turn comes, after the elements before it."""
    try:
        path = resolve(name)
        return path.stat().st_size if path.is_file() and os.access(path, os.R_OK) else 0
    except (OSError, ValueError, Error):
        return 0


def read_chunks(name: str, compression: bytes, offset: int, chunk_size: int) -> Iterator[bytes]:
    """The file's content after decompression, from `offset` on."""
    try:
        with resolve(name).open("rb", buffering=0) as file:
            if not compression:
                file.seek(offset)
                yield from iter(lambda: file.read(chunk_size), b"")
                return
            for chunk in _decompressed(file, COMPRESSIONS[compression], chunk_size):
                if len(chunk) > offset:
                    yield chunk[offset:]
                offset = max(0, offset - len(chunk))
    except OSError as error:
        code, remedy = _OS_ERRORS.get(type(error), (StatusCode.FAILED_PRECONDITION, ""))
        place = f"worker {worker}" if (worker := current_context().worker) else "this process"
        raise Error(code, f"{place} cannot read '{resolve(name)}': {error.strerror}", remedy) from None
    except zlib.error as error:
        cause = f"'{name}' is not whole {compression.decode()} data: {error}"
        raise Error(StatusCode.DATA_LOSS, cause, "check the compression type, or restore the file") from None


def _decompressed(file: BinaryIO, wbits: int, chunk_size: int) -> Iterator[bytes]:
    pending = file.read(chunk_size)
    while pending:  # Once for each member, since gzip files may be concatenated.
        member = zlib.decompressobj(wbits)
        while not member.eof:
            pending = pending or file.read(chunk_size)
            chunk = member.decompress(pending, chunk_size)
            if not (pending or chunk or member.eof):
                raise zlib.error("it ends too soon")
            pending = member.unconsumed_tail
            yield chunk
        pending = member.unused_data or file.read(chunk_size)


def match_files(patterns: Strings) -> Strings:
    roots = current_context().data_roots
    found: list[str] = []
    for pattern in file_names(patterns):
        anchored = pattern if os.sep in pattern else f".{os.sep}{pattern}"
        resolve(re.split(r"[^/]*[*?[]", anchored)[0])  # Refuses even to list a folder outside the roots.
        matches = glob.glob(anchored, root_dir=roots.base, include_hidden=True)  # noqa: PTH207
        found += filter(roots.allow, matches)
    return Strings.from_objects(sorted(map(os.fsencode, found)))


OPS = (
    OpDef(
        "MatchingFiles",
        "pattern: string",
        "filenames: string",
        create=lambda op: match_files,
        infer_shape=lambda op: [(None,)],
        vectorize=PerElement(because="each pattern is a search of the file system"),
        effect=Effect.READS,
    ),
)
