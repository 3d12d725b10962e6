"""`opmesh run --output`."""

from opmesh_server.cli.output.destination import Destination
from opmesh_server.cli.output.writers import Results

__all__ = ["Destination", "Results"]
