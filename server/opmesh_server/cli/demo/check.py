"""Checks the cluster's answer in plain Python."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from grpc import StatusCode

from opmesh import Error
from opmesh_server.cli.demo.digest import Digest, Tally
from opmesh_server.cli.demo.graphs import BETWEEN_WORDS, HAS_A_LETTER, NUMBER, TOLERANCE


def check(digest: Digest, lines: Sequence[str]) -> None:
    expected = _tally(lines)
    kept = expected.kinds.total()
    agreements = {
        "the filter's counts": (digest.kept, digest.dropped) == (kept, len(lines) - kept),
        "the kinds of line": list(digest.tally.kinds.items()) == list(expected.kinds.items()),  # In order, too.
        "the words": digest.tally.words == expected.words,
        "the phrases": digest.tally.phrases == expected.phrases,
        "the exponent": _fits(digest.exponent, expected),
    }
    if wrong := [what for what, agrees in agreements.items() if not agrees]:
        cause = f"the cluster and plain Python disagree on {', '.join(wrong)}"
        raise Error(StatusCode.INTERNAL, cause, "report this as a fault in opmesh, with the file if you can")


def _tally(lines: Sequence[str]) -> Tally:
    tally = Tally()
    for line in lines:
        if re.fullmatch(HAS_A_LETTER, line):
            kind = b" ".join(re.sub(NUMBER, "#", line).encode().split())
            words = re.sub(BETWEEN_WORDS, " ", line, flags=re.ASCII).encode().lower().split()
            tally.add(kind, words, [b" ".join(words[start : start + 3]) for start in range(len(words) - 2)])
    return tally


def _fits(exponent: float, tally: Tally) -> bool:
    """Whether the root lies beside `exponent`. That takes two sums, where finding it again would take dozens."""
    ranks = range(1, len(tally.words) + 1)
    if len(ranks) < 2:
        return exponent == 0

    def mean_log_rank(s: float) -> float:
        return math.fsum(rank**-s * math.log(rank) for rank in ranks) / math.fsum(rank**-s for rank in ranks)

    return mean_log_rank(exponent - 2 * TOLERANCE) >= tally.mean_log_rank >= mean_log_rank(exponent + 2 * TOLERANCE)
