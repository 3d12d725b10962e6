import numpy as np
import pytest

from tests.support.errors import fails
from tests.support.ops import check_vectorized, run_op

UTF8 = {"input_encoding": b"UTF-8"}


def listed(*arguments, **attrs):
    return [output.tolist() for output in run_op(*arguments, **attrs)]


def test_decode_gives_splits_code_points_and_byte_offsets():
    decoded = listed("UnicodeDecodeWithOffsets", ["é€a", "", "😀"], **UTF8)
    assert decoded == [[0, 3, 3, 4], [0xE9, 0x20AC, 97, 0x1F600], [0, 2, 5, 0]]


def test_a_character_does_not_continue_in_the_next_string():
    halves = [b"a\xc3", b"\xa9b"]
    assert listed("UnicodeDecode", halves, replacement_char=63, **UTF8) == [[0, 2, 4], [97, 63, 63, 98]]
    assert listed("UnicodeDecode", halves, errors=b"ignore", **UTF8) == [[0, 1, 2], [97, 98]]
    with fails("INVALID_ARGUMENT", "not valid Unicode"):
        run_op("UnicodeDecode", halves, errors=b"strict", **UTF8)


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16-BE", "UTF-32-BE"])
def test_encode(encoding):
    points, splits = [0xE9, 0x1F600, 0xD800], np.array([0, 2, 2, 3])
    expected = [text.encode(encoding) for text in ("é😀", "", "\ufffd")]
    assert listed("UnicodeEncode", points, splits, output_encoding=encoding.encode()) == [expected]


def test_decode_on_blocks():
    check_vectorized("UnicodeDecodeWithOffsets", [(["é" * n, "ab"[: n % 3]],) for n in (0, 2, 3, 1, 4)], **UTF8)
    check_vectorized("UnicodeDecode", [(text,) for text in (b"ab", b"\xff", b"", b"cd")], errors=b"ignore", **UTF8)
