"""The folders whose files a worker may use."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from grpc import StatusCode

from opmesh._errors import Error


@dataclass(frozen=True)
class DataRoots:
    # Relative names are resolved against the first.
    folders: tuple[Path, ...] = field(default_factory=lambda: (Path.cwd(),))

    @property
    def base(self) -> Path:
        return self.folders[0]

    def allow(self, name: str) -> bool:
        path = _real(self.base / name)
        return any(path.is_relative_to(_real(folder)) for folder in self.folders)

    def resolve(self, name: str) -> Path:
        if not self.allow(name):
            raise Error(
                StatusCode.PERMISSION_DENIED,
                f"'{name}' lies outside the worker's data roots ({', '.join(map(str, self.folders))})",
                "move it there, or start the workers with --data-root for its folder",
            )
        return _real(self.base / name)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it does not raise on a loop of links.
