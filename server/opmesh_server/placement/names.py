"""Device names, in the forms that TensorFlow accepts."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

LOCAL_JOB = "localhost"
NAME = r"[a-z][a-z0-9_]*"

_NUMBER = r"[0-9]{1,20}"
_PART = re.compile(
    rf"/job:(?P<job>{NAME}|\*)|/replica:(?P<replica>{_NUMBER}|\*)|/task:(?P<task>{_NUMBER}|\*)"
    rf"|/device:(?P<type>{NAME}|\*)(?::(?P<id>{_NUMBER}|\*))?|/(?P<legacy_type>cpu|gpu):(?P<legacy_id>{_NUMBER}|\*)"
)
_LOCAL = re.compile(rf"({NAME}):({_NUMBER})|(cpu|gpu)")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class DeviceKey(NamedTuple):
    job: str
    replica: int
    task: int
    type: str
    id: int


@dataclass(frozen=True, slots=True)
class DeviceName:
    """The parts that a name gives. None is a part left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    id: int | None = None

    def key(self, default_job: str) -> DeviceKey:
        return DeviceKey(self.job or default_job, self.replica or 0, self.task or 0, self.type or "", self.id or 0)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.job, self.replica, self.task, self.type, self.id

    def merged(self, other: DeviceName) -> DeviceName | None:
        """A name that asks for both, or None if they contradict each other."""
        pairs = list(zip(self.parts, other.parts, strict=True))
        if any(a is not None and b is not None and a != b for a, b in pairs):
            return None
        return DeviceName(*(b if a is None else a for a, b in pairs))


@lru_cache(maxsize=4096)  # A large graph repeats a few names.
def parse_name(text: str, local_job: str | None = LOCAL_JOB) -> DeviceName | None:
    """None if the text is not a device name. A local name, such as "gpu:1", is on task 0 of `local_job`."""
    text = text.translate(_ASCII_LOWER)
    if local := _LOCAL.fullmatch(text):
        task = 0 if local_job else None
        return DeviceName(local_job, task, task, local[1] or local[3], int(local[2] or 0))
    name, position = DeviceName(), 0
    while position < len(text) and text != "/":
        part = _PART.match(text, position)
        if not part:
            return None
        given = {field.removeprefix("legacy_"): value for field, value in part.groupdict().items() if value}
        parts: dict[str, Any] = {field: int(v) if v.isdigit() else v for field, v in given.items() if v != "*"}
        name, position = replace(name, **parts), part.end()
    return name


def worker_name(job: str, replica: int, task: int) -> str:
    return f"/job:{job}/replica:{replica}/task:{task}"


def worker_of(device: str) -> str:
    return device.rpartition("/device:")[0]
