"""A server's log on standard error, as text or as JSON. A record's `run` extra is the id of its run or stream."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import Full, Queue

# Variables, so that the processes of a local cluster inherit them.
FORMAT_VARIABLE, LEVEL_VARIABLE = "OPMESH_LOG_FORMAT", "OPMESH_LOG_LEVEL"

_MAX_WAITING = 1000
_FLUSH_SECONDS = 1.0


class _Text(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def formatMessage(self, record: logging.LogRecord) -> str:
        run = f"[{record.run}] " if hasattr(record, "run") else ""
        # A node's name must not start a line of its own, or drive the terminal.
        message = "".join(char if char.isprintable() else repr(char)[1:-1] for char in record.message)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {self._role}: {run}{message}"


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "pid": record.process,
            "run": getattr(record, "run", None),
            "message": record.getMessage(),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({key: value for key, value in entry.items() if value})


class _Lossy(QueueHandler):
    """Clients cause log lines, and a pipe that nobody reads must not stop the cluster when it is full."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            super().enqueue(record)


@contextmanager
def logging_as(role: str, default_level: str) -> Iterator[None]:
    waiting: Queue[logging.LogRecord] = Queue(_MAX_WAITING)
    handler = _Lossy(waiting)
    handler.setFormatter(_Json(role) if os.environ.get(FORMAT_VARIABLE) == "json" else _Text(role))
    levels = logging.getLevelNamesMapping()
    level = levels.get(os.environ.get(LEVEL_VARIABLE, "").upper(), levels[default_level])
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.getLogger("opmesh_server").setLevel(level)
    QueueListener(waiting, logging.StreamHandler()).start()
    try:
        yield
    finally:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)
