"""Parsing of the Example and SequenceExample messages that TFRecord files usually hold."""

from opmesh_server.ops.examples import examples, sequences

OPS = (*examples.OPS, *sequences.OPS)
