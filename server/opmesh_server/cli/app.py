"""The `opmesh` program, put together from its commands."""

from typing import Annotated

import typer
from typer import Option

from opmesh_server.cli.commands import cluster, work
from opmesh_server.cli.commands.help import DEFAULT_ADDRESS, examples

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="rich")
app.add_typer(work.commands)
app.add_typer(cluster.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"opmesh {version('opmesh')}")
        raise typer.Exit


@app.callback(epilog=examples("demo", "up --workers 4", f"run pipeline.pb --address {DEFAULT_ADDRESS} --limit 10"))
def opmesh(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run TensorFlow graphs and tf.data pipelines on a cluster, without TensorFlow."""
