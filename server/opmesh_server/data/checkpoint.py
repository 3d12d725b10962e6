"""A stream's position as bytes that a client can keep.

Users store these, so every later release must read them. They are JSON around the iterators' states: to change what
an iterator saves, raise VERSION and convert the older form in `decode`.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass

from grpc import StatusCode

from opmesh._errors import Error, invalid
from opmesh_server.data.dataset import Dataset, State

VERSION = 1


@dataclass(frozen=True)
class PositionCodec:
    """Ties positions to one pipeline, and to the names and sizes of its files."""

    pipeline: str
    files: str

    @staticmethod
    def of(fingerprint: str, dataset: Dataset) -> PositionCodec:
        files = hashlib.blake2b(json.dumps(dataset.file_sizes()).encode(), digest_size=16)
        return PositionCodec(fingerprint, files.hexdigest())

    def encode(self, seed: int, state: State) -> bytes:
        position = {"version": VERSION, "pipeline": self.pipeline, "files": self.files, "seed": seed, "state": state}
        return json.dumps(position, separators=(",", ":")).encode()

    def decode(self, encoded: bytes) -> State:
        try:
            position = json.loads(encoded)
            if position["version"] != VERSION:
                raise invalid(
                    f"the position has format {position['version']}, from a later opmesh", "upgrade the cluster"
                )
            pipeline, files, state = position["pipeline"], position["files"], dict(position["state"])
        except (ValueError, KeyError, TypeError):
            raise damaged_position() from None
        if pipeline != self.pipeline:
            raise invalid("the position was saved from another pipeline, or another shard", "resume the same one")
        if files != self.files:
            cause = "the pipeline's files have changed in name, number or size since the position was saved"
            raise Error(StatusCode.FAILED_PRECONDITION, cause, "restore the files, or read from the beginning")
        return state


def seed_in(encoded: bytes) -> int:
    """It is needed to make the dataset, which `decode` in turn needs."""
    try:
        return int(json.loads(encoded)["seed"])
    except (ValueError, KeyError, TypeError):
        raise damaged_position() from None


def damaged_position() -> Error:
    return Error(StatusCode.DATA_LOSS, "the position is damaged", "resume from another one, or from the beginning")
