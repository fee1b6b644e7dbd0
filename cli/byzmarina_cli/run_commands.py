"""The commands that train: a whole cluster, or one of its processes."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from byzmarina.errors import UserError
from byzmarina.records import WORKER_STATE
from byzmarina_cli.options import ConfigArgument, SetOption


class Engine(StrEnum):
    """What carries a run's calls."""

    GRPC = "grpc"
    INPROCESS = "inprocess"


Threads = Annotated[
    int | None, typer.Option(min=1, envvar="BYZMARINA_THREADS", help="Overrides `threads`.")
]
Device = Annotated[str | None, typer.Option(envvar="BYZMARINA_DEVICE", help="auto, cpu or cuda:N.")]
Credentials = Annotated[
    Path,
    typer.Option(
        envvar="BYZMARINA_CREDENTIALS", help="This party's folder from `byzmarina credentials`."
    ),
]
Out = Annotated[
    Path | None, typer.Option(help="The run's folder; by default a new one under runs/.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")]
Supervisor = Annotated[int | None, typer.Option(hidden=True)]


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command(context_settings={"allow_interspersed_args": False})(launch)
    app.command()(server)
    app.command("worker", help="Run an honest worker.")(client)
    app.command("attacker", help="Run an attacker, which takes one of the last slots.")(client)
    app.command()(health)
    app.command()(warm_up)


def run(
    config: ConfigArgument = None,
    overrides: SetOption = None,
    out: Out = None,
    engine: Annotated[Engine, typer.Option(help="A process each, or all in one.")] = Engine.GRPC,
    resume: Resume = False,
) -> None:
    """Train on this machine, with a process for each party."""
    from byzmarina_cli import processes

    raise typer.Exit(processes.run(config, overrides or [], out, engine.value, resume))


def launch(
    script: Annotated[Path, typer.Argument(help="A script that makes a DistributedOptimizer.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG]...")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file.")] = None,
    overrides: SetOption = None,
    out: Out = None,
    resume: Resume = False,
) -> None:
    """Run your own training script as every honest worker of a cluster on this machine."""
    from byzmarina_cli import processes

    if script.suffix != ".py":
        raise UserError(f"{script} is no Python script; its name must end in .py")
    task = {"name": str(script.absolute()), "options": {"args": arguments or []}}
    raise typer.Exit(processes.run(config, overrides or [], out, "grpc", resume, {"task": task}))


def server(
    out: Annotated[Path, typer.Option(envvar="BYZMARINA_OUT", help="The run's folder.")],
    credentials: Credentials,
    config: ConfigArgument = None,
    overrides: SetOption = None,
    host: Annotated[
        str, typer.Option(envvar="BYZMARINA_HOST", help="Any but loopback needs TLS.")
    ] = "127.0.0.1",
    series: Annotated[
        bool, typer.Option("--series", help="Keep numbered runs in --out, and start the next.")
    ] = False,
    threads: Threads = None,
    device: Device = None,
    resume: Annotated[bool, typer.Option(hidden=True)] = True,
    supervisor: Supervisor = None,
) -> None:
    """Run the server. It resumes an unfinished run in --out by itself."""
    from byzmarina_cli import processes

    with processes.party(supervisor) as launcher:
        settings = processes.local_config(config, overrides or [], threads, device)
        code = processes.server(settings, out, credentials, host, series, resume, launcher)
    raise typer.Exit(code)


def client(
    context: typer.Context,
    slot: Annotated[int, typer.Option(min=0, envvar="BYZMARINA_SLOT")],
    credentials: Credentials,
    config: ConfigArgument = None,
    overrides: SetOption = None,
    server: Annotated[
        str, typer.Option(envvar="BYZMARINA_SERVER", metavar="HOST:PORT")
    ] = "127.0.0.1:50051",
    slot_offset: Annotated[
        int, typer.Option(min=0, envvar="BYZMARINA_SLOT_OFFSET", help="Is added to --slot.")
    ] = 0,
    slots: Annotated[
        int, typer.Option(min=1, help="Serve this many slots in a row; put {slot} in paths.")
    ] = 1,
    state: Annotated[
        Path | None,
        typer.Option(envvar="BYZMARINA_STATE", help="Where to keep this worker's checkpoints."),
    ] = Path(WORKER_STATE),
    threads: Threads = None,
    device: Device = None,
    supervisor: Supervisor = None,
) -> None:
    from byzmarina_cli import processes

    with processes.party(supervisor) as launcher:
        settings = processes.local_config(config, overrides or [], threads, device)
        own = range(slot + slot_offset, slot + slot_offset + slots)
        attacker = context.info_name == "attacker"
        code = processes.client(settings, own, attacker, server, credentials, state, launcher)
    raise typer.Exit(code)


def health(
    address: Annotated[str, typer.Option(help="The server's health port.")] = "127.0.0.1:50052",
) -> None:
    """Exit with 0 if the server is up."""
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    from byzmarina.transport.channel import CLIENT_OPTIONS

    with grpc.insecure_channel(address, CLIENT_OPTIONS) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 5)
        except grpc.RpcError:
            print(f"nothing healthy answers at {address}")
            raise typer.Exit(1) from None
    raise typer.Exit(reply.status != health_pb2.HealthCheckResponse.SERVING)


def warm_up() -> None:
    """Compile and cache the default rules' kernels, which a first run otherwise does."""
    import numpy as np

    from byzmarina.aggregators import Pipeline
    from byzmarina.settings import build_config

    for task in ("logistic", "mlp"):
        config = build_config({"task": {"name": task}})
        Pipeline(config.aggregator).warm_up(np.dtype(config.task.dtype))
