"""The `status` and `slots` commands, for the operator of a running server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from byzmarina_cli.operating import Desk

Server = Annotated[str, typer.Option(envvar="BYZMARINA_SERVER", metavar="HOST:PORT")]
Credentials = Annotated[
    Path,
    typer.Option(
        envvar="BYZMARINA_CREDENTIALS", help="The operator's folder, or the server's own."
    ),
]
Slot = Annotated[int, typer.Argument(min=0, max=2**31, metavar="SLOT")]
Out = Annotated[
    Path | None,
    typer.Option(
        help="The slot's folder of credentials, or - to print the token.",
        show_default="slot-N beside --credentials",
    ),
]
_LOCAL = "127.0.0.1:50051"

slots = typer.Typer(help="Change who belongs to a run, while it goes on.", no_args_is_help=True)


def register(app: typer.Typer) -> None:
    app.command()(status)
    app.add_typer(slots, name="slots")


def status(
    credentials: Credentials,
    server: Server = _LOCAL,
    as_json: Annotated[bool, typer.Option("--json", help="For programs to read.")] = False,
) -> None:
    """Show a running server's progress, and each of its slots."""
    import json

    from byzmarina_cli.operating import show

    report = _desk(server, credentials).status()
    print(json.dumps(report, indent=2) if as_json else show(report))


@slots.command()
def add(
    credentials: Credentials,
    slot: Annotated[
        int | None, typer.Argument(min=0, max=2**31, help="By default the next.")
    ] = None,
    server: Server = _LOCAL,
    out: Out = None,
    size: Annotated[float, typer.Option(min=0, help="In a run with cluster.sizes.")] = 0.0,
) -> None:
    """Add a slot, and issue its credential."""
    desk = _desk(server, credentials)
    print(desk.issue("add", len(desk.status()["slots"]) if slot is None else slot, out, size))


@slots.command()
def rotate(slot: Slot, credentials: Credentials, server: Server = _LOCAL, out: Out = None) -> None:
    """Give a slot a new token. The old one stops working at once."""
    print(_desk(server, credentials).issue("rotate", slot, out))


@slots.command()
def remove(slot: Slot, credentials: Credentials, server: Server = _LOCAL) -> None:
    """Take a slot out for good, and revoke its token."""
    print(_desk(server, credentials).change("remove", slot=slot))


@slots.command()
def expel(slot: Slot, credentials: Credentials, server: Server = _LOCAL) -> None:
    """Shut a slot out until it is readmitted."""
    print(_desk(server, credentials).change("expel", slot=slot))


@slots.command()
def readmit(slot: Slot, credentials: Credentials, server: Server = _LOCAL) -> None:
    """Let an expelled slot join again."""
    print(_desk(server, credentials).change("readmit", slot=slot))


@slots.command()
def tolerate(
    f: Annotated[int, typer.Argument(min=0, max=2**31)],
    credentials: Credentials,
    server: Server = _LOCAL,
) -> None:
    """Change f, the number of slots that may lie."""
    print(_desk(server, credentials).change("tolerate", byzantine=f))


def _desk(server: str, credentials: Path) -> Desk:
    from byzmarina_cli.operating import Desk

    return Desk(server, credentials)
