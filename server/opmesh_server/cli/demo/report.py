"""Shows a digest that has been checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TypeAlias

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from opmesh_server.cli.demo.digest import Digest
from opmesh_server.cli.terminal import console, counted, print_json, printable, table

Counts: TypeAlias = Sequence[tuple[bytes, int]]

_SHOWN = 5
_MAX_CHARACTERS = 200


def print_as_json(name: str, digest: Digest) -> None:
    def listed(counts: Counts) -> list[dict[str, object]]:
        return [{"text": text.decode(), "count": count} for text, count in counts]

    tally = digest.tally
    print_json(
        {
            "file": name,
            "lines": {"kept": digest.kept, "dropped": digest.dropped, "kinds": len(tally.kinds)},
            "words": {"total": tally.words.total(), "different": len(tally.words), "zipf_exponent": digest.exponent},
            "commonest_lines": listed(tally.kinds.most_common(_SHOWN)),
            "rarest_lines": listed(_rarest_lines(digest)),
            "commonest_phrases": listed(tally.phrases.most_common(_SHOWN)),
            "parts": [asdict(part) for part in digest.parts],
            "checked": True,
        }
    )


def print_as_text(name: str, digest: Digest) -> None:
    out, tally = console(), digest.tally
    lines, kinds = counted(digest.kept + digest.dropped, "line"), counted(len(tally.kinds), "kind")
    out.print(Text.assemble((printable(name), "bold"), f": {lines}, {digest.kept:,} with words, of {kinds}"))

    # A log says a few things over and over, and what it says once is the news. Prose repeats only its phrases.
    if 2 * len(tally.kinds) <= digest.kept:
        _print_counts(out, "Commonest lines, with # for numbers", tally.kinds.most_common(_SHOWN))
        _print_counts(out, "Rarest lines", _rarest_lines(digest))
    else:
        _print_counts(out, "Commonest phrases", tally.phrases.most_common(_SHOWN))
    if len(tally.words) > 1:
        vocabulary = (
            f"{counted(tally.words.total(), 'word')}, {len(tally.words):,} different. "
            f"Their frequency falls as 1 / rank^{digest.exponent:.2f}.\n"
            "Prose is near 1, and a list without repeats is 0."
        )
        _print_section(out, "Vocabulary", vocabulary)

    parts = [(part.kernel, part.execution, part.workers or "nothing to do") for part in digest.parts]
    _print_section(out, "Where it ran", table(["Kernel", "As", "On"], parts))
    out.print("\nChecked: plain Python gives the same answer.", style="green")


def _rarest_lines(digest: Digest) -> Counts:
    """Those that are not also among the commonest."""
    return sorted(digest.tally.kinds.most_common()[_SHOWN:], key=lambda item: item[1])[:_SHOWN]


def _print_counts(out: Console, heading: str, counts: Counts) -> None:
    rows = Table.grid(padding=(0, 2))
    rows.add_column(justify="right", style="cyan", no_wrap=True)
    rows.add_column(overflow="fold")
    for text, count in counts:
        shown = Text(printable(text))
        shown.truncate(_MAX_CHARACTERS, overflow="ellipsis")
        rows.add_row(f"{count:,}", shown)
    if counts:
        _print_section(out, heading, rows)


def _print_section(out: Console, heading: str, body: RenderableType) -> None:
    out.print(f"\n{heading}", style="bold")
    out.print(Padding.indent(body, 2))
