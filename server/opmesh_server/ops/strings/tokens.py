"""The ways to find the tokens of many strings at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from opmesh._strings_codec import offsets_from_lengths
from opmesh_server.ops.strings.buffers import FEW, from_list, from_zero, gaps_and_spans, to_list
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Indices


class Tokens(NamedTuple):
    """The tokens of string `i` are `pieces` at `positions[bounds[i]:bounds[i + 1]]`.

    `pieces` may hold separators too. That way the tokens' bytes are copied only once, in whatever order is wanted.
    """

    pieces: Strings
    positions: Indices
    bounds: Indices

    @staticmethod
    def of(tokens: Strings, bounds: Indices) -> Tokens:
        return Tokens(tokens, np.arange(tokens.size), bounds)

    @property
    def values(self) -> Strings:
        return self.pieces if self.positions.size == self.pieces.size else self.pieces.pick(self.positions)

    @property
    def counts(self) -> Indices:
        return self.bounds[1:] - self.bounds[:-1]


def split_at_separator(strings: Strings, separator: bytes, max_splits: int = -1) -> Tokens:
    """As `bytes.split` does: an empty separator stands for any run of whitespace, and a negative limit for none."""
    if strings.size <= FEW or max_splits == 0 or (max_splits > 0 and not separator):
        return _from_lists([_split_one(item, separator, max_splits) for item in to_list(strings)])
    strings = from_zero(strings)
    if not separator:
        is_space = (strings.data == ord(" ")) | (strings.data - ord("\t") <= ord("\r") - ord("\t"))
        return _split_where(strings, is_space, skip_empty=True)
    if len(separator) == 1 and max_splits < 0:
        return _split_where(strings, strings.data == separator[0], skip_empty=False)
    lists = pc.split_pattern(strings.to_arrow(), separator, max_splits=max(max_splits, -1))
    return Tokens.of(Strings.from_arrow(lists.values), lists.offsets.to_numpy().astype(np.int64))


def split_at_any(strings: Strings, delimiters: bytes, skip_empty: bool) -> Tokens:
    """Split at each of these bytes, or into single bytes if there are none. An empty string has no tokens."""
    strings = from_zero(strings)
    data = strings.data
    if not delimiters:
        return Tokens.of(Strings(np.arange(data.size + 1), data, (data.size,)), strings.offsets)
    tokens = _split_where(strings, np.isin(data, list(delimiters), kind="sort"), skip_empty)
    if skip_empty:
        return tokens
    has_text = strings.lengths.ravel() > 0
    positions = tokens.positions[np.repeat(has_text, tokens.counts)]
    return Tokens(tokens.pieces, positions, offsets_from_lengths(tokens.counts * has_text))


def _split_one(item: bytes, separator: bytes, max_splits: int) -> list[bytes]:
    if max_splits == 0:
        return [item]
    tokens = item.split(separator or None, max_splits)
    # Having made its last split at whitespace, TensorFlow keeps the rest even if that is empty.
    return [*tokens, b""] if not separator and len(tokens) == max_splits else tokens


def _from_lists(lists: Sequence[Sequence[bytes]]) -> Tokens:
    tokens = list(chain.from_iterable(lists))
    return Tokens.of(from_list(tokens, (len(tokens),)), np.array(list(accumulate(map(len, lists), initial=0))))


def _split_where(strings: Strings, is_delimiter: NDArray[np.bool_], skip_empty: bool) -> Tokens:
    delimiters = np.flatnonzero(is_delimiter)
    # A string has a token more than it has delimiters.
    bounds = np.searchsorted(delimiters, strings.offsets) + np.arange(strings.size + 1)
    lasts = bounds[1:] - 1
    ends_at_delimiter = np.ones(bounds[-1], bool)
    ends_at_delimiter[lasts] = False
    starts, stops = np.zeros((2, bounds[-1]), np.int64)
    stops[ends_at_delimiter], stops[lasts] = delimiters, strings.offsets[1:]
    np.add(stops[:-1], ends_at_delimiter[:-1], out=starts[1:])

    pieces = gaps_and_spans(strings.data, starts, stops)
    if skip_empty and not (has_text := starts < stops).all():
        kept = np.flatnonzero(has_text)
        return Tokens(pieces, 2 * kept + 1, np.searchsorted(kept, bounds))
    return Tokens(pieces, np.arange(1, pieces.size, 2), bounds)
