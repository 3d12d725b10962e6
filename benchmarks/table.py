"""Results as the rows of a Markdown table."""

from collections.abc import Iterator

from benchmarks.harness import Result

HEADER = """| Work | Per | opmesh | Its first run | By hand | Peer | Speed-up | First run against first run | Target |
| --- | --- | --: | --: | --: | --- | --: | --: | --: |"""


def rows(result: Result) -> Iterator[str]:
    work, own = result.workload, result.opmesh
    lead = [work.name, work.unit, duration(own.warm), duration(own.cold)]
    lead.append(duration(result.ceiling.warm) if result.ceiling else "")
    for peer, timing in result.peers:
        target = f"{peer.target:.3g}x{', missed' * (peer in result.missed)}" if peer.target else ""
        ratios = ratio(result.speed_up(timing)), ratio(timing.cold / own.cold)
        yield f"| {' | '.join([*lead, f'{peer.name} {duration(timing.warm)}', *ratios, target])} |"
        lead = [""] * len(lead)


def duration(seconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns"))
    return f"{seconds / scale:.0f} {unit}" if seconds / scale >= 100 else f"{seconds / scale:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:.{0 if value >= 10 else 1 if value >= 2 else 2}f}x"
