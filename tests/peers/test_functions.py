"""Everyday calls of TensorFlow's Python API, each of which builds several ops, give the same results here."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.ops import assert_same
from tests.support.sessions import GraphSession

v1 = tf.compat.v1


def fed(value):
    """Hides a value from the constant folding of both systems."""
    return v1.placeholder_with_default(value, np.shape(value))


def numbers(*shape):
    return fed(np.random.default_rng(0).integers(0, 9, shape).astype(np.float32) / 8)


def words():
    return tf.strings.split(fed(["a b c", "", "d, é"]))


def sparse():
    return tf.sparse.from_dense(numbers(3, 4))


def crossed(cross):
    return tf.sparse.to_dense(cross([words().to_sparse(), fed(np.int64([[1, -2], [3, 4], [5, 6]]))]))


def batch_norm(is_training):
    x, scale = numbers(2, 3, 2, 4), numbers(4) + 1
    outputs = v1.nn.fused_batch_norm(x, scale, numbers(4), numbers(4), numbers(4) + 1, is_training=is_training)
    return outputs, tf.gradients(outputs[0], [x, scale], numbers(2, 3, 2, 4)[::-1])


def generated():
    generator = tf.random.Generator.from_seed(1)
    first = generator.normal([3])
    with tf.control_dependencies([first]):
        return first, generator.uniform([2], 0, 9, tf.int32)


@tf.function
def sum_of_stream():
    total = np.int64(0)
    for x in iter(tf.data.Dataset.range(5)):
        total += x
    return total


CALLS = {
    "eye and trace": lambda: tf.linalg.trace(tf.eye(3) + tf.linalg.band_part(numbers(3, 3), -1, 0)),
    "linspace": lambda: tf.linspace(numbers(), 3.0, 5),
    "spectrogram": lambda: abs(tf.signal.stft(numbers(64), 8, 4)),
    "ragged slices": lambda: [words()[:, 1:], words()[:, ::-2], tf.gather(words(), [2, 0]), words()[1:]],
    "ragged joined": lambda: tf.concat([tf.fill([3, 1], "<s>"), words(), tf.tile(words(), [1, 2])], 1),
    "ragged broadcast": lambda: tf.strings.length(words()) + fed([[1], [2], [3]]),
    "sparse": lambda: tf.sparse.to_dense(tf.sparse.concat(0, [tf.sparse.transpose(sparse() * numbers(4))] * 2)),
    "indicator": lambda: tf.sparse.to_indicator(tf.cast(sparse() * 8.0, tf.int64), 9),
    "cross": lambda: crossed(tf.sparse.cross),
    "hashed cross": lambda: [crossed(tf.sparse.cross_hashed), crossed(lambda x: tf.sparse.cross_hashed(x, 10, 3))],
    "letterbox": lambda: tf.image.resize_with_pad(tf.image.rot90(numbers(6, 4, 3)), 5, 5),
    "augmentation": lambda: tf.image.stateless_random_contrast(
        tf.image.stateless_random_crop(numbers(6, 6, 3), [4, 4, 3], [1, 2]), 0.5, 1.5, [3, 4]
    ),
    "batch norm in training": lambda: batch_norm(True),
    "batch norm in inference": lambda: batch_norm(False),
    "gradient of a product": lambda: tf.gradients(tf.reduce_prod(x := numbers(2, 3) + 1, 1), x),
    "tensor in a record": lambda: tf.io.parse_tensor(tf.io.serialize_tensor(words().to_tensor()), tf.string),
    "format": lambda: [
        tf.strings.format("{} and {}", pair)
        for pair in (
            (numbers(7, 2, 8) / fed(np.float32(3)), fed(np.float64([0.1, 1 / 3, 1e20, np.inf]))),
            (fed('it\'s\n"é"\x01'), words().to_tensor()),
            (fed([True, False]), tf.range(fed(7))),
            (numbers(0), numbers(1, 1)),
        )
    ],
    "generator": generated,
    "loop over an iterator": sum_of_stream,
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    with tf.Graph().as_default() as graph:
        fetches = [x.name for x in tf.nest.flatten(CALLS[name](), expand_composites=True)]
        init = v1.global_variables_initializer().name
    ours = GraphSession(graph.as_graph_def())
    with v1.Session(graph=graph) as theirs:
        ours.run(targets=[init])
        theirs.run(init)
        for actual, expected in zip(ours.run(fetches), theirs.run(fetches), strict=True):
            assert_same(actual, expected if not isinstance(expected, bytes) else np.array(expected, object))


def test_print(capsys):
    with tf.Graph().as_default() as graph:
        printing = tf.print("loss \x1b[0m", numbers(2), {"step": fed(3)})
    GraphSession(graph.as_graph_def()).run(targets=[printing.name])
    assert capsys.readouterr().err == "loss \\x1b[0m [0.875 0.625] {'step': 3}\n"
