"""The commands that prepare a cluster for other machines and for containers."""

from pathlib import Path
from typing import Annotated

import typer

from byzmarina_cli.options import ConfigArgument, SetOption


def register(app: typer.Typer) -> None:
    app.command()(compose)
    app.command()(credentials)
    app.command(hidden=True)(prepare_volumes)


def compose(
    config: ConfigArgument = None,
    overrides: SetOption = None,
    mount: Annotated[
        list[Path] | None,
        typer.Option(help="A further file or folder that your code reads; may be repeated."),
    ] = None,
    gpus: Annotated[
        int | None,
        typer.Option(min=1, help="Print instead the override file that uses this many GPUs."),
    ] = None,
) -> None:
    """Print a docker compose file for this cluster."""
    from byzmarina_cli.compose import render, render_gpus

    pairs = overrides or []
    text = render_gpus(config, pairs, gpus) if gpus else render(config, pairs, mount or [])
    print(text, end="")


def credentials(
    out: Annotated[Path, typer.Option(help="The folder for the set.")],
    config: ConfigArgument = None,
    overrides: SetOption = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="A DNS name or IP address at which workers dial; may be repeated."),
    ] = None,
) -> None:
    """Issue the server's certificate and a credential for each slot."""
    from byzmarina.settings import load_config
    from byzmarina_cli.credentials import LOOPBACK_NAMES, issue

    slots = load_config(config, overrides or []).cluster.workers
    names = name or LOOPBACK_NAMES
    issue(out, slots, names)
    print(f"Credentials for {slots} slots and a server at {', '.join(names)} are in {out}.")
    print(f"Give {out / 'server'} to the server alone, and {out / 'slot-N'} to slot N alone.")


def prepare_volumes(
    slots: Annotated[int, typer.Option()], user: Annotated[int, typer.Option()]
) -> None:
    """Fill the volumes of a compose project. Its `prepare` container runs this."""
    from byzmarina_cli.volumes import prepare

    prepare(slots, user)
