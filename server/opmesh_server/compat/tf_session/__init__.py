"""Serves `tf.compat.v1.Session`. `docs/tensorflow.md` says what its users get."""
