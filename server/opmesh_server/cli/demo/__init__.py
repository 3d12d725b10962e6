"""`opmesh demo`: a digest of a text file, made with FilterDataset, ReduceJoin and While."""

from __future__ import annotations

import io
from pathlib import Path

from opmesh_server.cli.connection import connected
from opmesh_server.cli.demo import report
from opmesh_server.cli.demo.check import check
from opmesh_server.cli.demo.digest import digest_on
from opmesh_server.cli.files import reading
from opmesh_server.cli.progress import Progress

SAMPLE = Path(__file__).with_name("sample.log")  # Made up: a quarter of an hour in the life of a thumbnail service.


def run_demo(file: Path | None, address: str | None, as_json: bool) -> None:
    with reading(file or SAMPLE) as binary, io.TextIOWrapper(binary, "utf-8-sig", errors="replace") as text:
        lines = [line.removesuffix("\n") for line in text]
    with connected(address) as client:
        digest = digest_on(client, [line.encode() for line in lines])
    with Progress("Checking"):
        check(digest, lines)
    (report.print_as_json if as_json else report.print_as_text)(str(file or SAMPLE.name), digest)
