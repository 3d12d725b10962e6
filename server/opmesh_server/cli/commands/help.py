"""What the help of all the commands shares."""

DEFAULT_ADDRESS = "127.0.0.1:7470"  # The client's own, which would take NumPy and gRPC to import.


def examples(*lines: str) -> str:
    return "\n\n".join(["[bold]Examples[/]", *(f"$ opmesh {line}" for line in lines)])
