"""The immutable graph, its translation from and to GraphDef, and pure passes over it."""
