"""Ops that slide a window over a batch of images, in NHWC or NCHW."""

from opmesh_server.ops.images import convolution, pooling

OPS = (*convolution.OPS, *pooling.OPS)
