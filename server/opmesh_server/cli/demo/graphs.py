"""The demo's work, written with the public builder."""

from __future__ import annotations

from collections.abc import Sequence

import opmesh
from opmesh import Dataset, Graph, Tensor, strings

# Spelt out, since RE2 and Python's `re` do not agree on what a letter is. Anything else counts as one.
_APOSTROPHES = "'\u2019"
_NOT_IN_WORDS = "\\x00-&(-@\\[-`{-\u00bf\u2000-\u2018\u201a-\u206f\ufffd"

HAS_A_LETTER = f".*[^{_NOT_IN_WORDS}{_APOSTROPHES}].*"
BETWEEN_WORDS = rf"[{_NOT_IN_WORDS}]+|[{_APOSTROPHES}]\B|\B[{_APOSTROPHES}]"
NUMBER = "[0-9]+(?:[.,][0-9]+)*"

_MAX_EXPONENT = 64.0
TOLERANCE = 1e-6


def line_pipeline(lines: Sequence[bytes]) -> Dataset:
    """For each line that has words: its kind, its words, and its phrases of three words."""

    def describe(line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kind = strings.reduce_join(strings.split(strings.regex_replace(line, NUMBER, "#")), separator=" ")
        words = strings.split(strings.lower(strings.regex_replace(line, BETWEEN_WORDS, " ")))
        phrases = strings.reduce_join(opmesh.stack([words[:-2], words[1:-1], words[2:]]), axis=0, separator=" ")
        return kind, words, phrases

    source = Dataset.from_tensor_slices(opmesh.constant(lines, opmesh.string), name="lines")
    with_words = source.filter(lambda line: strings.regex_full_match(line, HAS_A_LETTER), name="with_words")
    return with_words.map(describe, name="describe")


def zipf_fit(device: str) -> Graph:
    """The most likely `exponent` s, if the word of rank r comes with a chance in proportion to 1 / r**s.

    There the law's mean log rank equals the text's. That has no closed form, so an outer loop bisects while an inner
    one sums over the ranks. Both hold only scalars, so they are compiled to machine code once they prove hot.
    """
    ranks = opmesh.placeholder(opmesh.float64, [], name="ranks")
    observed = opmesh.placeholder(opmesh.float64, [], name="mean_log_rank")
    zero = opmesh.constant(0, opmesh.float64)

    def mean_log_rank(exponent: Tensor) -> Tensor:
        def add_rank(rank: Tensor, total: Tensor, weighted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            weight = rank**-exponent
            return rank + 1, total + weight, weighted + weight * opmesh.log(rank)

        sums: Sequence[Tensor] = opmesh.while_loop(lambda rank, *_: rank <= ranks, add_rank, (zero + 1, zero, zero))
        _, total, weighted = sums
        return weighted / total

    def halve(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        middle = (low + high) / 2
        is_too_flat = mean_log_rank(middle) > observed
        return opmesh.where(is_too_flat, middle, low), opmesh.where(is_too_flat, high, middle)

    with opmesh.device(device):
        bounds = zero, zero + _MAX_EXPONENT
        low, _ = opmesh.while_loop(lambda low, high: high - low > TOLERANCE, halve, bounds, name="bisect")
        return Graph(exponent=low)
