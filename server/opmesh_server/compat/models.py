"""Chooses the importer for a model's files."""

from __future__ import annotations

from collections.abc import Mapping

from opmesh_server.compat.imported import ImportedModel
from opmesh_server.compat.paddle import import_paddle
from opmesh_server.compat.saved_model import import_saved_model


def import_model(files: Mapping[str, bytes]) -> ImportedModel:
    """`files` are named by their paths within the model's folder."""
    is_saved_model = any(name.startswith("saved_model.pb") for name in files)
    return import_saved_model(files) if is_saved_model else import_paddle(files)
