"""Everyday calls of TensorFlow's Python API, each of which builds several ops, give the same results here."""

from functools import partial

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


def nested_gradient(inner):
    x = numbers(3, 2)
    return tf.gradients(tf.map_fn(inner, x) * x, x)


def updated(update, use_resource):
    """Starts from a constant, since an initialiser cannot depend on a placeholder."""
    variable = v1.Variable(np.arange(12.0).reshape(3, 4), use_resource=use_resource)
    return tf.identity(update(variable))


def positive_definite():
    return tf.matmul(x := numbers(2, 3, 3), x, transpose_b=True) + tf.eye(3)


def resized(method):
    images = numbers(2, 11, 6, 3) + 1
    return [
        tf.image.resize(images, size, method, antialias=each) for size in ([4, 13], [1, 3]) for each in (False, True)
    ]


def windows(padding):
    volumes = numbers(2, 5, 6, 7, 3) - 2
    return [
        tf.nn.conv3d(volumes, numbers(2, 3, 4, 3, 2), [1, 2, 1, 3, 1], padding),
        *(pool(volumes, [2, 3, 4], [3, 1, 2], padding) for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)),
        tf.image.extract_patches(tf.cast(volumes[0] * -8, tf.uint8), [1, 2, 3, 1], [1, 3, 2, 1], [1, 2, 2, 1], padding),
    ]


FILTERS = ("area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic")
UPDATES = {
    "slice": lambda v: v[1:, ::-2].assign(np.float64([[1, 2], [3, 4]])),
    "row": lambda v: v[-1].assign(np.float64([7] * 4)),
    "coordinates": lambda v: v1.scatter_nd_update(v, [[0, 1], [2, 3]], np.float64([-1, -2])),
    "repeated rows": lambda v: v1.scatter_nd_add(v, [[1], [1]], np.ones((2, 4))),
}

CALLS = {
    **{f"{name} of a variable": partial(updated, update, True) for name, update in UPDATES.items()},
    **{f"{name} of a reference": partial(updated, update, False) for name, update in UPDATES.items()},
    "counting up": lambda: [v1.Variable(3, use_resource=each).count_up_to(5) for each in (True, False)],
    "slice replaced": lambda: tf.raw_ops.TensorStridedSliceUpdate(
        input=words().to_tensor(), begin=[1], end=[3], strides=[1], value=["x", "y", "z"]
    ),
    "map over ragged rows": lambda: tf.map_fn(lambda row: row[::-1], words()),
    "map over sparse rows": lambda: tf.map_fn(lambda row: row * 2.0, sparse()),
    "gradient of nested loops": lambda: nested_gradient(lambda row: tf.map_fn(tf.square, row)),
    "gradient of a branch in a loop": lambda: nested_gradient(lambda x: tf.cond(x[0] > 0.5, lambda: x**3, lambda: x)),
    "cholesky": lambda: tf.linalg.cholesky(positive_definite()),
    # TensorFlow leaves the upper triangle of a failed result unwritten.
    "failed cholesky": lambda: tf.linalg.band_part(
        tf.linalg.cholesky(positive_definite() * [[[1.0]], [[-1.0]]]), -1, 0
    ),
    "triangular systems": lambda: [
        tf.linalg.triangular_solve(positive_definite(), numbers(3, 2), lower, adjoint)
        for lower, adjoint in ((True, False), (False, True))
    ],
    "log determinant": lambda: tf.linalg.slogdet(-positive_definite()),
    "least squares": lambda: tf.linalg.lstsq(tf.cast(numbers(5, 2), tf.float64), tf.cast(numbers(5, 1), tf.float64)),
    "singular values": lambda: [
        tf.linalg.svd(x := tf.cast(numbers(4, 2), tf.float64), compute_uv=False),
        tf.linalg.pinv(x),
    ],
    "eigenvectors": lambda: [abs(part) for part in tf.linalg.eigh(tf.cast(positive_definite(), tf.float64))],
    "qr": lambda: [tf.linalg.qr(tf.cast(numbers(2, 4, 3), tf.float64), full) for full in (False, True)],
    "fingerprints": lambda: [
        tf.fingerprint(x)
        for x in (numbers(3), numbers(2, 5, 4)[:, ::2], words().values, words().to_tensor(), numbers(2, 0))
    ],
    "old hash": lambda: tf.strings.to_hash_bucket(fed([["é" * size + "x"[: size % 2] for size in range(12)]]), 10**12),
    "transcoded": lambda: [
        tf.strings.unicode_transcode(fed([["é\x01😀".encode(), b"a\xffb", b""]]), *settings)
        for settings in (("UTF-8", "UTF-16-BE"), ("UTF-8", "UTF-8", "ignore"), ("latin1", "UTF-8", "replace", 63, True))
    ],
    "coordinates": lambda: [tf.unravel_index(fed(at), [3, 4, 2]) for at in (5, [0, 23, 7])],
    "tensor diagonals": lambda: [tf.linalg.tensor_diag(numbers(2, 3)), tf.linalg.tensor_diag_part(numbers(2, 3, 2, 3))],
    "histogram": lambda: tf.histogram_fixed_width(numbers(9, 9) * 3 - 1, [-0.5, 1.5], 8),
    "hsv": lambda: [tf.image.rgb_to_hsv(numbers(9, 9, 3)), tf.image.hsv_to_rgb(numbers(9, 9, 3))],
    **{f"resized by {method}": partial(resized, method) for method in FILTERS},
    "old resizing": lambda: [
        resize(numbers(1, 7, 4, 2) + 1, [3, 9], is_aligned)
        for resize in (v1.image.resize_area, v1.image.resize_bicubic)
        for is_aligned in (False, True)
    ],
    "sparse parts": lambda: tf.sparse.split(tf.sparse.from_dense(numbers(3, 7)), 3, -1),
    "table from a dataset": lambda: tf.lookup.StaticHashTable(
        tf.data.experimental.DatasetInitializer(tf.data.Dataset.range(600).map(lambda x: (tf.as_string(x), -x))), 1
    ).lookup(fed(["0", "599", "600"])),
    "best boxes": lambda: [
        tf.image.non_max_suppression(numbers(40, 4), numbers(40), 30, 0.2),
        tf.image.non_max_suppression(numbers(0, 4), numbers(0), 3),
        tf.raw_ops.NonMaxSuppressionV2(boxes=numbers(9, 4), scores=numbers(9), max_output_size=4, iou_threshold=0.0),
        tf.raw_ops.NonMaxSuppressionV4.__wrapped__(numbers(40, 4), numbers(40), 30, 0.5, 0.5, True),
    ],
    **{f"windows with {padding} padding": partial(windows, padding) for padding in ("SAME", "VALID")},
    "local response": lambda: [tf.nn.lrn(numbers(2, 2, 3, 7), *settings) for settings in ((), (2, 2.0, 0.1, 0.75))],
    "accumulated": lambda: tf.raw_ops.AccumulateNV2(inputs=[tf.guarantee_const(numbers(2))] * 2, shape=[2]),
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
    "format of each dtype and shape": lambda: [
        tf.strings.format("{}", fed(np.ones(shape, dtype).astype(object if dtype == "S" else dtype)), summarize=most)
        for dtype in ("float32", "int8", "bool", "complex64", "S")
        for shape in ((), (0,), (0, 3), (3, 0), (2, 0, 3), (8,), (3, 3))
        for most in (-1, 0, 1, 3)
    ],
    "generator": generated,
    "loop over an iterator": sum_of_stream,
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    with tf.Graph().as_default() as graph:
        fetches = [x.name for x in tf.nest.flatten(CALLS[name](), expand_composites=True)]
        init = tf.group(v1.global_variables_initializer(), v1.tables_initializer()).name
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
