"""The commands, their flags and their help. Each imports its work only when it runs, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

DEFAULT_ADDRESS = "127.0.0.1:7470"  # The client's own, which would take NumPy and gRPC to import.
_RAY_LISTEN = "0.0.0.0:7470"  # The workers on other nodes must reach it.
DEFAULT_HTTP = "127.0.0.1:7480"

_WORK, _CLUSTER = "Run and inspect", "Start a cluster"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="rich")


def _examples(*lines: str) -> str:
    return "\n\n".join(["[bold]Examples[/]", *(f"$ opmesh {line}" for line in lines)])


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"opmesh {version('opmesh')}")
        raise typer.Exit


class Rule(StrEnum):
    cost = "cost"
    default = "default"


GraphFile = Annotated[
    Path,
    Argument(metavar="FILE", help="A graph or a pipeline as .pb or .pbtxt, a SavedModel's folder, or a .pdmodel."),
]
Signature = Annotated[str | None, Option(metavar="NAME", help="A model's signature. By default, its first.")]
Address = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="The coordinator to use. Without it, a temporary local cluster is started."),
]
Fetches = Annotated[
    list[str] | None,
    Option("--fetch", metavar="NAME", help="A tensor to compute. Repeatable. By default, those that no node uses."),
]
Strict = Annotated[
    bool, Option("--strict", help="Fail, instead of warn, when a node cannot have the device that it asks for.")
]
Placement = Annotated[
    Rule, Option(help="How nodes that ask for no device get one: by estimated cost, or all the default device.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where to listen. Port 0 takes a free one.")]
Insecure = Annotated[
    bool, Option("--insecure", help="Allow listening beyond loopback. Whoever reaches the port can use the cluster.")
]
Threads = Annotated[
    int | None,
    Option(metavar="N", min=1, max=4096, help="Threads that a worker computes on. By default, its share of the cores."),
]
TensorFlowListen = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Also serve TensorFlow's own clients here, without the token and without TLS."),
]


class Format(StrEnum):
    text = "text"
    json = "json"


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


LogFormat = Annotated[Format, Option(envvar="OPMESH_LOG_FORMAT", help="How to write the log on standard error.")]
LogLevel = Annotated[Level, Option(envvar="OPMESH_LOG_LEVEL", help="What to log. Debug adds every run and stream.")]


def parse_data_root(text: str) -> str:
    if "://" in text:
        return text
    if not Path(text).is_dir():
        raise typer.BadParameter(f"'{text}' is neither a folder nor a URI.")
    return str(Path(text).resolve())


def _http_addresses(flag: str | None, *defaults: str) -> tuple[str, ...]:
    return defaults if flag is None else () if flag == "off" else (flag,)


DataRoots = Annotated[
    list[str] | None,
    Option(
        "--data-root",
        metavar="FOLDER",
        parser=parse_data_root,
        help="A folder or URI that graphs may read; by default, this folder. Repeat it: relative names use the first.",
    ),
]


@app.callback(epilog=_examples("demo", "up --workers 4", f"run pipeline.pb --address {DEFAULT_ADDRESS} --limit 10"))
def opmesh(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run TensorFlow graphs and tf.data pipelines on a cluster, without TensorFlow."""


@app.command(rich_help_panel=_WORK, epilog=_examples("demo", f"demo server.log --address {DEFAULT_ADDRESS}"))
def demo(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Any text file on this machine. By default, a sample log.")
    ] = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Digest a text file on a cluster, show where each part ran, and check the answer."""
    from opmesh_server.cli.demo import run_demo

    run_demo(file, address, as_json)


@app.command(
    rich_help_panel=_WORK,
    epilog=_examples(
        "run graph.pb --feed x=images.npy --feed scale=0.5 --fetch y",
        "run counter.pbtxt --target init --fetch total --json",
        f"run pipeline.pb --address {DEFAULT_ADDRESS} --limit 10 --stats",
        "run pipeline.pb --output rows.parquet",
        "run model.pdmodel --feed image=cat.npy",
    ),
)
def run(
    file: GraphFile,
    address: Address = None,
    fetches: Fetches = None,
    feeds: Annotated[
        list[str] | None,
        Option(
            "--feed",
            metavar="NAME=VALUE",
            help="A JSON or Python literal, a .npy file, or bare text for a string. Repeatable.",
        ),
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="A node to run first, for its effects. Repeatable; run in order."),
    ] = None,
    signature: Signature = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the results to a .txt, .jsonl, .tfrecord, .parquet or .npz file."),
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", min=0, help="Stop a pipeline after this many elements.")] = None,
    stats: Annotated[bool, Option("--stats", help="Show what each stage of a pipeline did, and where.")] = False,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a timeline of every worker, as JSON that Perfetto opens.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Stop a run, or a pipeline, that takes longer.")
    ] = None,
    strict: Strict = False,
    placement: Placement = Rule.cost,
    as_json: AsJson = False,
) -> None:
    """Run a graph or a model and print its tensors, or a pipeline and print its elements."""
    if output and as_json:
        raise typer.BadParameter("give only one of --output and --json")
    from opmesh_server.cli.run import RunOptions, run_file

    options = RunOptions(
        address=address,
        fetches=fetches or (),
        feeds=feeds or (),
        targets=targets or (),
        signature=signature,
        output=output,
        limit=limit,
        stats=stats,
        trace=trace,
        timeout=timeout,
        strict=strict,
        placement=placement.value,
        as_json=as_json,
    )
    run_file(file, options)


@app.command(
    rich_help_panel=_WORK,
    epilog=_examples(
        "plan pipeline.pb",
        "plan graph.pb --dot | dot -Tsvg > graph.svg",
        "plan saved_model/ --signature predict",
        "plan graph.pb --device /job:ps --device /job:worker/task:0/device:GPU:0",
        "plan graph.pb --cluster cluster.json --fetch y --strict",
    ),
)
def plan(
    file: GraphFile,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Plan for this running cluster.")] = None,
    cluster: Annotated[
        Path | None,
        Option(metavar="FILE", help='Plan for the cluster in this JSON file: {"devices": {NAME: PROPERTIES}}.'),
    ] = None,
    devices: Annotated[
        list[str] | None, Option("--device", metavar="NAME", help="Plan for a cluster of these devices. Repeatable.")
    ] = None,
    fetches: Fetches = None,
    feeds: Annotated[
        list[str] | None,
        Option(
            "--feed",
            metavar="NAME[=VALUE]",
            help="A tensor that would be fed. A value sharpens the estimates. Repeatable.",
        ),
    ] = None,
    targets: Annotated[
        list[str] | None, Option("--target", metavar="NAME", help="A node that would run for its effects. Repeatable.")
    ] = None,
    signature: Signature = None,
    strict: Strict = False,
    placement: Placement = Rule.cost,
    as_json: AsJson = False,
    as_dot: Annotated[bool, Option("--dot", help="Print the placed graph in Graphviz's DOT language.")] = False,
) -> None:
    """Show where and how each node would run, without running it.

    Nothing need be running. By default, it plans for the two workers that `opmesh up` starts.
    """
    if sum(source is not None for source in (address, cluster, devices or None)) > 1:
        raise typer.BadParameter("give only one of --address, --cluster and --device")
    if as_dot and as_json:
        raise typer.BadParameter("give only one of --dot and --json")
    from opmesh_server.cli import plan

    request, signatures = plan.request_for(
        file, fetches or (), feeds or (), targets or (), strict, signature, placement.value
    )
    if address is None:
        plan.show(plan.on_described_cluster(request, cluster, devices or ()), signatures, as_json, as_dot)
    else:
        plan.show(plan.on_running_cluster(request, address), signatures, as_json, as_dot)


@app.command(rich_help_panel=_WORK, epilog=_examples("status", "status --address coordinator:7470 --json"))
def status(
    address: Annotated[str, Option(metavar="HOST:PORT", help="The coordinator to ask.")] = DEFAULT_ADDRESS,
    as_json: AsJson = False,
) -> None:
    """List a cluster's live workers and their devices."""
    from opmesh_server.cli.status import show_status

    show_status(address, as_json)


@app.command(
    rich_help_panel=_WORK, epilog=_examples("ops | grep Dataset", "ops Conv2D", f"ops --address {DEFAULT_ADDRESS}")
)
def ops(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="An op to describe. By default, all are listed.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Use the packages of this cluster's workers, not this machine's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the ops that graphs can use, or show one's inputs, outputs, attributes and rules."""
    from opmesh_server.cli.ops import show_ops

    show_ops(name, address, as_json)


@app.command(rich_help_panel=_CLUSTER, epilog=_examples("up", "up --workers 8 --data-root /srv/logs", "up --ray auto"))
def up(
    workers: Annotated[int, Option(metavar="N", min=0, help="How many workers to start.")] = 2,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help=f"Where to listen: by default {DEFAULT_ADDRESS}, or on Ray {_RAY_LISTEN}."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run them on this Ray cluster instead: its HOST:PORT, or auto.")
    ] = None,
    data_roots: DataRoots = None,
    insecure: Insecure = False,
    threads: Threads = None,
    http: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help=f"Where to serve the status page and /metrics, or 'off'. By default {DEFAULT_HTTP} or a free port.",
        ),
    ] = None,
    log_format: LogFormat = Format.text,
    log_level: LogLevel = Level.info,
    tensorflow_listen: TensorFlowListen = None,
) -> None:
    """Run a coordinator and workers on this machine, until interrupted."""
    from opmesh_server.cli.serve import serve_local_cluster, serve_ray_cluster, set_logging

    set_logging(log_format, log_level)
    data_roots = data_roots or [str(Path.cwd())]
    if ray is None:
        pages = _http_addresses(http, DEFAULT_HTTP, "127.0.0.1:0")
        serve_local_cluster(workers, listen or DEFAULT_ADDRESS, data_roots, insecure, threads, pages, tensorflow_listen)
    elif insecure:
        raise typer.BadParameter("a cluster on Ray always has a token, so leave out --insecure")
    elif http or tensorflow_listen:
        raise typer.BadParameter("a cluster on Ray has only its gRPC port, so leave out --http and --tensorflow-listen")
    else:
        serve_ray_cluster(ray, workers, listen or _RAY_LISTEN, data_roots, threads or 1)


@app.command(rich_help_panel=_CLUSTER, epilog=_examples("coordinator", "coordinator --listen 0.0.0.0:7470 --insecure"))
def coordinator(
    listen: Listen = DEFAULT_ADDRESS,
    insecure: Insecure = False,
    http: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help=f"Serve the status page and /metrics there, such as {DEFAULT_HTTP}."),
    ] = None,
    tensorflow_listen: TensorFlowListen = None,
    log_format: LogFormat = Format.text,
    log_level: LogLevel = Level.info,
) -> None:
    """Run a coordinator, which clients call and workers join."""
    from opmesh_server.cli.serve import serve_coordinator, set_logging

    set_logging(log_format, log_level)
    serve_coordinator(listen, insecure, _http_addresses(http), tensorflow_listen)


@app.command(
    rich_help_panel=_CLUSTER,
    epilog=_examples(
        f"worker --coordinator {DEFAULT_ADDRESS} --job ps --task 0",
        "worker --coordinator coordinator:7470 --listen 0.0.0.0:7471 --insecure",
    ),
)
def worker(
    coordinator: Annotated[str, Option(metavar="HOST:PORT", help="The coordinator to join. It may start later.")],
    job: Annotated[str, Option(metavar="NAME", help="The job in this worker's name.")] = "worker",
    replica: Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="The replica in its name.")] = 0,
    task: Annotated[
        int | None, Option(metavar="N", min=0, max=2**31 - 1, help="The task in its name. By default, a free one.")
    ] = None,
    listen: Listen = "127.0.0.1:0",
    advertise: Annotated[
        str,
        Option(
            metavar="HOST",
            show_default=False,
            help="The host at which the others reach it. By default, the one it listens on or connects from.",
        ),
    ] = "",
    data_roots: DataRoots = None,
    insecure: Insecure = False,
    threads: Threads = None,
    grace: Annotated[
        int, Option(metavar="SECONDS", min=0, max=86400, help="On SIGTERM, how long its runs may take to finish.")
    ] = 8,
    log_format: LogFormat = Format.text,
    log_level: LogLevel = Level.info,
) -> None:
    """Run a worker, which joins a coordinator and computes."""
    from opmesh_server.cli.serve import serve_worker, set_logging

    set_logging(log_format, log_level)
    serve_worker(
        data_roots or [str(Path.cwd())],
        coordinator=coordinator,
        job=job,
        replica=replica,
        task=task,
        listen=listen,
        advertise=advertise,
        grace=grace,
        threads=threads,
        insecure=insecure,
    )
