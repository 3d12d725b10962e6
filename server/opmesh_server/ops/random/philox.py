"""The Philox4x32-10 generator (Salmon et al., 2011), which TensorFlow uses. Any part of its output is found at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opmesh_server.values.tensors import Array

WORDS_PER_BLOCK = 4

_WORD, _DOUBLE_WORD = (1 << 32) - 1, (1 << 64) - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
# Below this, Python's integers beat the fixed cost of a hundred NumPy calls.
_FEW_BLOCKS = 12
# The rounds pass over their arrays many times, so these should stay in the processor's cache.
_BLOCKS_AT_ONCE = 1 << 13


class Philox(NamedTuple):
    """Generators side by side. Each uint64 vector has an item for each: its key, and the halves of its counter."""

    keys: Array
    low: Array
    high: Array

    @staticmethod
    def seeded(seed: int, seed2: int, first_block: int = 0) -> Philox:
        return Philox(*np.array([[number & _DOUBLE_WORD] for number in (seed, first_block, seed2)], np.uint64))

    @property
    def width(self) -> int:
        return len(self.keys)

    def blocks(self, offsets: Array) -> Array:
        """The uint32 words at these offsets from each counter, in the shape (generators, offsets, 4)."""
        low = self.low[:, None] + offsets.astype(np.uint64)
        high = (self.high[:, None] + (low < self.low[:, None])).ravel()
        keys, shape, low = np.repeat(self.keys, low.shape[1]), (*low.shape, WORDS_PER_BLOCK), low.ravel()
        if low.size < _FEW_BLOCKS:
            return np.array([*map(_encrypt, keys.tolist(), low.tolist(), high.tolist())], np.uint32).reshape(shape)
        words = np.empty((WORDS_PER_BLOCK, low.size), np.uint32)
        for start in range(0, low.size, _BLOCKS_AT_ONCE):
            part = slice(start, start + _BLOCKS_AT_ONCE)
            words[:, part] = _encrypt(int(keys[0]) if self.width == 1 else keys[part], low[part], high[part])
        return np.ascontiguousarray(words.T).reshape(shape)

    def words(self, count: int, start: int = 0) -> Array:
        """`count` consecutive words of each generator."""
        first, skipped = divmod(start, WORDS_PER_BLOCK)
        offsets = np.arange(-(-(skipped + count) // WORDS_PER_BLOCK), dtype=np.uint64) + (first & _DOUBLE_WORD)
        return self.blocks(offsets).reshape(self.width, -1)[:, skipped : skipped + count]


def _encrypt(key: Any, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """Works alike on Python's integers and on uint64 arrays."""
    a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
    key_low, key_high = key & _WORD, key >> 32
    for _ in range(_ROUNDS):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ key_low, second & _WORD, (first >> 32) ^ d ^ key_high, first & _WORD
        key_low, key_high = (key_low + _KEY_STEPS[0]) & _WORD, (key_high + _KEY_STEPS[1]) & _WORD
    return a, b, c, d


def swapped(size: int, targets: Array) -> Array:
    """`range(size)` after each place in turn, from the first, has been swapped with its target: a Fisher-Yates pass."""
    order = np.arange(size)
    count = len(targets)
    if not count:
        return order
    # A swap finds at its target whatever the last swap with that target left there.
    sorted_targets, swaps = np.divmod(np.sort(targets * count + order[:count]), count)
    has_next = np.append(sorted_targets[1:] == sorted_targets[:-1], False)
    # A swap leaves what its own place held, which in turn the last swap with that place as its target had left.
    order[sorted_targets[~has_next]] = swaps[~has_next]
    while not np.array_equal(order, further := order[order]):
        order = further
    found, earlier = targets.copy(), np.flatnonzero(has_next)
    found[swaps[earlier + 1]] = order[swaps[earlier]]
    order[:count] = found
    return order
