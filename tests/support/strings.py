"""String tensors for tests."""

import numpy as np

from opmesh_server.values.strings import Strings

TEXT = (b"a", b"a", b"b", b"Z", b" ", b" ", b",", b"\t", b"\n", b"\x0b", b"\x1c", b"\0", *map(str.encode, "éßΣİ語🙂"))
NOT_TEXT = (b"\xff", b"\x80", b"\xc3", b"\xed\xa0\x80")


def random_strings(shape, pieces=TEXT + NOT_TEXT, shortest=0, longest=7, seed=0):
    """An object array of strings that are each made of some of the pieces. `seed` may be a generator."""
    rng = np.random.default_rng(seed)
    counts = np.ravel(rng.integers(shortest, longest + 1, shape))
    items = [b"".join(pieces[at] for at in rng.integers(len(pieces), size=count)) for count in counts]
    return np.array(items, object).reshape(shape)


def inside_larger_buffer(array):
    """The strings as a slice of a block holds them: read-only, and between bytes that are not theirs."""
    strings = Strings.from_objects([b'x, "\xff', *array.ravel(), b' \xffx,"'])[1:-1].reshape(array.shape)
    strings.offsets.flags.writeable = strings.data.flags.writeable = False
    return strings
