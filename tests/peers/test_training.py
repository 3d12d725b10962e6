"""Graphs that TensorFlow 1's optimisers train reach the same weights here."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.sessions import GraphSession

v1 = tf.compat.v1
RNG = np.random.default_rng(0)
LABELS = np.int32([0, 2, 1, 2])


def weights(*shape):
    return v1.Variable(RNG.normal(scale=0.5, size=shape).astype(np.float32))


def data(*shape):
    return v1.placeholder_with_default(RNG.normal(size=shape).astype(np.float32), [None, *shape[1:]])


def classified(logits):
    return v1.losses.sparse_softmax_cross_entropy(LABELS, logits)


def regression():
    return tf.reduce_mean(tf.square(data(4, 3) @ weights(3, 1) + weights(1) - data(4, 1)))


def perceptron():
    x = data(4, 3)
    for activation in (tf.nn.relu, tf.tanh, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, tf.nn.relu6, tf.nn.softplus):
        x = activation(v1.nn.xw_plus_b(x, weights(3, 3), weights(3)))
    x = tf.concat([x[:, :1], tf.nn.softsign(x[:, 1:]), tf.slice(x, [0, 0], [-1, 1])], 1) @ weights(4, 3)
    return classified(x) + v1.losses.sigmoid_cross_entropy(tf.one_hot(LABELS, 3), x) + tf.nn.l2_loss(tf.nn.softmax(x))


def embedding():
    table, ids = weights(6, 3), [[0, 1], [1, 1], [4, 0], [2, 1]]
    bags = tf.nn.embedding_lookup_sparse(weights(6, 3), tf.sparse.from_dense(np.int64(ids) + 1), None)
    return classified(tf.reduce_max(tf.nn.embedding_lookup(table, ids), 1) + bags)


def convolution():
    x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(data(4, 8, 8, 2), weights(3, 3, 2, 3), 1, "SAME"), weights(3)))
    x, _, _ = v1.nn.fused_batch_norm(tf.nn.max_pool2d(x, 2, 2, "SAME"), weights(3), weights(3))
    x = tf.nn.avg_pool2d(tf.nn.conv2d(x, weights(2, 2, 3, 3), 1, "SAME"), 2, 2, "VALID")
    return classified(tf.reshape(x, [-1, 12]) @ weights(12, 3))


def recurrence():
    steps, matrix = data(5, 4, 3), weights(3, 3)
    return classified(tf.scan(lambda state, x: tf.tanh(state @ matrix + x), steps)[-1])


OPTIMISERS = {
    "sgd": lambda step: v1.train.GradientDescentOptimizer(v1.train.exponential_decay(0.1, step, 2, 0.5)),
    "momentum": lambda step: v1.train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda step: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda step: v1.train.AdamOptimizer(0.01, epsilon=1e-3),
    "adagrad": lambda step: v1.train.AdagradOptimizer(0.1),
    "adadelta": lambda step: v1.train.AdadeltaOptimizer(1.0, epsilon=1e-3),
    "rmsprop": lambda step: v1.train.RMSPropOptimizer(0.05, momentum=0.5),
    "centered rmsprop": lambda step: v1.train.RMSPropOptimizer(0.05, centered=True),
    "ftrl": lambda step: v1.train.FtrlOptimizer(0.1, l1_regularization_strength=0.01, l2_regularization_strength=0.1),
}
CASES = [
    *((model, optimiser) for model in (regression, embedding) for optimiser in OPTIMISERS),
    *((model, optimiser) for model in (perceptron, convolution, recurrence) for optimiser in ("sgd", "adam")),
]


@pytest.fixture(params=["resources", "references"])
def kind_of_variable(request):
    with tf.Graph().as_default(), v1.variable_scope("", use_resource=request.param == "resources"):
        yield


@pytest.mark.parametrize(("model", "optimiser"), CASES)
def test_training(kind_of_variable, model, optimiser):
    loss, step = model(), v1.train.get_or_create_global_step()
    optimiser, trained = OPTIMISERS[optimiser](step), v1.trainable_variables()
    gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, trained), 5.0)
    train = optimiser.apply_gradients(zip(gradients, trained, strict=True), step).name.removesuffix(":0")
    init, state = v1.global_variables_initializer().name, [tf.identity(v).name for v in v1.global_variables()]
    ours = GraphSession(v1.get_default_graph().as_graph_def())
    with v1.Session() as theirs:
        for target in (init, train, train, train):
            ours.run(targets=[target])
            theirs.run(target)
        for name, actual, expected in zip(state, ours.run(state), theirs.run(state), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=name, strict=True)
