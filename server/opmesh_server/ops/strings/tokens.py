"""The ways to find the tokens of many strings at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from opmesh_server.ops.strings.buffers import FEW, from_list, from_zero, spans_and_gaps, to_list
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Indices


class Tokens(NamedTuple):
    """Numbered in order, the tokens of string `i` are those from `bounds[i]` up to `bounds[i + 1]`.

    With `has_gaps`, every other piece is what lies between two tokens. The pieces then need no bytes of their own, so
    a token is copied only once, to wherever it is wanted.
    """

    pieces: Strings
    bounds: Indices
    has_gaps: bool = False

    def pick(self, firsts: Indices, count: int) -> Strings:
        """A row of `count` consecutive tokens from each of these numbers on."""
        step = 2 if self.has_gaps else 1
        return self.pieces.pick(np.add.outer(step * firsts, np.arange(0, step * count, step)))

    @property
    def values(self) -> Strings:
        return self.pieces[::2] if self.has_gaps else self.pieces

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
        starts, stops, bounds = _spans_between(strings, is_space)
        return _from_spans(strings, starts, stops, bounds, is_kept=starts < stops)
    if len(separator) == 1 and max_splits < 0:
        return _from_spans(strings, *_spans_between(strings, strings.data == separator[0]))
    lists = pc.split_pattern(strings.to_arrow(), separator, max_splits=max(max_splits, -1))
    return Tokens(Strings.from_arrow(lists.values), lists.offsets.to_numpy().astype(np.int64))


def split_at_any(strings: Strings, delimiters: bytes, skip_empty: bool) -> Tokens:
    """Split at each of these bytes, or into single bytes if there are none. An empty string has no tokens."""
    strings = from_zero(strings)
    data = strings.data
    if not delimiters:
        return Tokens(Strings(np.arange(data.size + 1), data, (data.size,)), strings.offsets)
    starts, stops, bounds = _spans_between(strings, np.isin(data, list(delimiters), kind="sort"))
    is_kept = starts < stops if skip_empty else np.repeat(strings.lengths.ravel() > 0, np.diff(bounds))
    return _from_spans(strings, starts, stops, bounds, is_kept)


def _split_one(item: bytes, separator: bytes, max_splits: int) -> list[bytes]:
    if max_splits == 0:
        return [item]
    tokens = item.split(separator or None, max_splits)
    # Having made its last split at whitespace, TensorFlow keeps the rest even if that is empty.
    return [*tokens, b""] if not separator and len(tokens) == max_splits else tokens


def _from_lists(lists: Sequence[Sequence[bytes]]) -> Tokens:
    tokens = list(chain.from_iterable(lists))
    return Tokens(from_list(tokens, (len(tokens),)), np.array(list(accumulate(map(len, lists), initial=0))))


def _spans_between(strings: Strings, is_delimiter: NDArray[np.bool_]) -> tuple[Indices, Indices, Indices]:
    """Each token's start and stop, and the tokens' bounds. A string has one token more than it has delimiters."""
    delimiters = np.flatnonzero(is_delimiter)
    bounds = np.searchsorted(delimiters, strings.offsets) + np.arange(strings.size + 1)
    lasts = bounds[1:] - 1
    ends_at_delimiter = np.ones(bounds[-1], bool)
    ends_at_delimiter[lasts] = False
    starts, stops = np.empty((2, bounds[-1]), np.int64)
    stops[ends_at_delimiter], stops[lasts] = delimiters, strings.offsets[1:]
    starts[:1] = 0
    np.add(stops[:-1], ends_at_delimiter[:-1], out=starts[1:])
    return starts, stops, bounds


def _from_spans(
    strings: Strings, starts: Indices, stops: Indices, bounds: Indices, is_kept: NDArray[np.bool_] | None = None
) -> Tokens:
    if is_kept is not None and (dropped := np.flatnonzero(~is_kept)).size:
        starts, stops, bounds = starts[is_kept], stops[is_kept], bounds - np.searchsorted(dropped, bounds)
    return Tokens(spans_and_gaps(strings.data, starts, stops), bounds, has_gaps=True)
