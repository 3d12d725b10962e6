"""Ops on batches of images, in NHWC or NCHW."""

from opmesh_server.ops.images import batch_norm, colours, convolution, gradients, pooling, resizing

OPS = tuple(op for module in (batch_norm, colours, convolution, gradients, pooling, resizing) for op in module.OPS)
