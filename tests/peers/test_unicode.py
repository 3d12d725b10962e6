"""Decoding and encoding give TensorFlow's answers, on malformed input too."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.ops import assert_same, run_op

ERRORS = (b"replace", b"ignore")
TEXTS = ["", "plain\t\x01", "Größe €", "😀\ufffd\uffff"]


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("controls", [False, True])
@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16-BE", "UTF-32-BE", "latin1", "malformed"])
def test_decode(encoding, controls, errors):
    if encoding == "malformed":
        alphabet = np.frombuffer(b"a\x80\x9f\xa0\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xff", np.uint8)
        strings, encoding = [row.tobytes() for row in np.random.default_rng(0).choice(alphabet, (300, 5))], "UTF-8"
    else:
        strings = [text.encode(encoding, "ignore") for text in TEXTS]
    attrs = {"input_encoding": encoding.encode(), "errors": errors, "replace_control_characters": controls}
    expected = tf.raw_ops.UnicodeDecodeWithOffsets(input=strings, **attrs)
    for actual, wanted in zip(run_op("UnicodeDecodeWithOffsets", strings, **attrs), expected, strict=True):
        assert_same(actual, wanted.numpy())


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("encoding", [b"UTF-8", b"UTF-16-BE", b"UTF-32-BE"])
def test_encode(encoding, errors):
    points = np.int32([0, 0x7F, 0x80, 0x800, 0xD800, 0xDFFF, 0xFDD0, 0xFFFE, 0x10000, 0x10FFFF, 0x110000, -1])
    splits, attrs = np.array([0, 3, 3, 8, 12]), {"output_encoding": encoding, "errors": errors}
    expected = tf.raw_ops.UnicodeEncode(input_values=points, input_splits=splits, **attrs)
    assert_same(run_op("UnicodeEncode", points, splits, **attrs)[0], expected.numpy())
