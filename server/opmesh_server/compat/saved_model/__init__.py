"""TensorFlow's SavedModels, of versions 1 and 2."""

from opmesh_server.compat.saved_model.model import import_saved_model

__all__ = ["import_saved_model"]
