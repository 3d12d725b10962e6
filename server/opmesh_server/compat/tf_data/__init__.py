"""Serves the tf.data service's clients. `docs/tensorflow.md` says what they get."""
