"""The process-wide operator factory, holding every op that opmesh has."""

from opmesh_server import data, ops
from opmesh_server.ops.core.factory import OperatorFactory

FACTORY = OperatorFactory((*ops.OPS, *data.OPS))
