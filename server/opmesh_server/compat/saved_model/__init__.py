from collections.abc import Mapping

from opmesh._errors import unimplemented
from opmesh_server.compat.imported import ImportedModel


def import_saved_model(files: Mapping[str, bytes]) -> ImportedModel:
    raise unimplemented("opmesh cannot load this kind of model")
