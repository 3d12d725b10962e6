"""Soundex, under which names that sound alike share a code: Robert and Rupert are both R163."""

import itertools
import re

import numpy as np

import opmesh

_DIGITS = bytes.maketrans(b"AEIOUYBFPVCGJKQSXZDTLMNR", b"000000111122222222334556")


def encode(name: bytes, length: int) -> bytes:
    letters = re.sub(rb"[^A-Z]", b"", name.upper())
    sounds = letters[:1].translate(_DIGITS) + letters[1:].translate(_DIGITS, delete=b"HW")
    digits = bytes(sound for sound, _ in itertools.groupby(sounds))[1:].replace(b"0", b"")
    return (letters[:1] + digits).ljust(length, b"0")[:length] if letters else b""


def verify(length):
    if length < 1:
        raise ValueError(f"the length must be at least 1, not {length}")


@opmesh.define_op(
    inputs={"names": opmesh.string},
    outputs={"codes": opmesh.string},
    attrs={"length": 4},
    shape=lambda names, length: names,
    verify=verify,
    blocks=True,
)
def soundex(names, length):
    """Gives each name's Soundex code."""
    return np.array([encode(name, length) for name in names.flat], object).reshape(names.shape)
