"""The coordinator, the workers and the command line. Only `placement.VirtualPlacer` is public."""
