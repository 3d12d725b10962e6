"""Opens the files that a command is given."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from grpc import StatusCode

from opmesh import Error


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        code = StatusCode.NOT_FOUND if isinstance(error, FileNotFoundError) else StatusCode.FAILED_PRECONDITION
        raise Error(code, f"cannot read '{path}': {error.strerror or error}", "check the path") from None
