"""Run TensorFlow graphs and tf.data pipelines on a cluster, without TensorFlow."""

from opmesh._errors import Error, PlacementWarning

__all__ = ["Error", "PlacementWarning"]
