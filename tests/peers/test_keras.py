"""Small Keras models, exported as SavedModels, predict here what they predict in TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support.ops import assert_same

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(5, 6)).astype(np.float32)
STEPS = RNG.normal(size=(3, 8, 4)).astype(np.float32)
IMAGES = RNG.random((2, 12, 12, 3), np.float32)
TOKENS = np.int32([[3, 1, 4, 1, 0, 0], [5, 9, 2, 6, 5, 3], [8, 0, 0, 0, 0, 0]])
TEXTS = np.array([["The cat sat, on the mat."], ["A dog!"], ["the café is shut"]], object)
WORDS = np.array([["red", "green"], ["blue", "red"], ["red", ""]], object)


def adapted(layer, data):
    layer.adapt(tf.constant(data))
    return layer


def chain(*stack):
    def apply(x):
        for layer in stack:
            x = layer(x)
        return x

    return apply


def transformer(tokens):
    x = layers.Embedding(10, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(layers.Attention()([x, x])))


MODELS = {
    "dense": lambda: (
        ROWS,
        chain(
            adapted(layers.Normalization(), ROWS),
            *(layers.Dense(6, activation) for activation in ("relu", "swish", "elu", "mish", "hard_sigmoid")),
            layers.Dropout(0.5),
            layers.BatchNormalization(),
            layers.PReLU(),
            layers.UnitNormalization(),
            layers.Dense(3, "softmax"),
        ),
    ),
    "convolution": lambda: (
        IMAGES,
        chain(
            layers.Rescaling(2.0, -1.0),
            layers.ZeroPadding2D(),
            layers.Conv2D(4, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2),
            layers.SeparableConv2D(4, 2, padding="same", dilation_rate=2),
            layers.Conv2D(4, 2, padding="same", dilation_rate=2),
            layers.GroupNormalization(2),
            layers.AveragePooling2D(2),
            layers.Flatten(),
            layers.Dense(2),
        ),
    ),
    "decoder": lambda: (
        IMAGES,
        chain(
            layers.Resizing(7, 9),
            layers.CenterCrop(6, 6),
            layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
            layers.UpSampling2D(),
            layers.UpSampling2D(interpolation="bilinear"),
            layers.Cropping2D(1),
        ),
    ),
    "sequence": lambda: (
        STEPS,
        chain(layers.Conv1D(4, 3, padding="causal", dilation_rate=2), layers.MaxPooling1D(), layers.SimpleRNN(3)),
    ),
    "recurrent": lambda: (
        TOKENS,
        chain(
            layers.Embedding(10, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.GRU(3),
        ),
    ),
    "attention": lambda: (TOKENS, transformer),
    "text": lambda: (
        TEXTS,
        chain(
            adapted(layers.TextVectorization(output_sequence_length=5), TEXTS),
            layers.Embedding(20, 3),
            layers.GlobalMaxPooling1D(),
        ),
    ),
    "tf-idf": lambda: (TEXTS, adapted(layers.TextVectorization(output_mode="tf_idf", ngrams=2), TEXTS)),
    "characters": lambda: (TEXTS, adapted(layers.TextVectorization(split="character", output_mode="multi_hot"), TEXTS)),
    "string lookup": lambda: (WORDS, layers.StringLookup(vocabulary=["red", "blue"], num_oov_indices=2)),
    "one-hot lookup": lambda: (WORDS[:, :1], layers.StringLookup(vocabulary=["red"], output_mode="one_hot")),
    "integer lookup": lambda: (TOKENS, layers.IntegerLookup(vocabulary=[1, 5, 9], output_mode="count")),
    "hashing": lambda: (WORDS, chain(layers.Hashing(7), layers.CategoryEncoding(7))),
    "salted hashing": lambda: (WORDS, layers.Hashing(7, salt=[1, 2])),
    "crossing": lambda: (WORDS[:, :1], lambda x: layers.HashedCrossing(11)((x, x))),
    "discretization": lambda: (ROWS, layers.Discretization([-1.0, 0.0, 1.0])),
}


@pytest.mark.parametrize("name", MODELS)
def test_exported_model(client, tmp_path, name):
    keras.utils.set_random_seed(0)
    batch, apply = MODELS[name]()
    x = keras.Input(batch.shape[1:], dtype="string" if batch.dtype == object else batch.dtype.name, name="x")
    keras.Model(x, apply(x)).export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    with client.load(tmp_path) as model:
        for rows in (batch, batch[:1]):
            ((key, expected),) = loaded.signatures["serving_default"](x=tf.constant(rows)).items()
            assert_same(model.run({"x": rows})[key], expected.numpy())
