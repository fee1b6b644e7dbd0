"""The `byzmarina` command. Each subcommand imports what it needs only when it runs."""

import os
import sys

import typer

from byzmarina.errors import UserError
from byzmarina_cli import deploy_commands, lab_commands, run_commands

BAD_INPUT = 2

app = typer.Typer(
    help="Train a model correctly while some workers lie, and measure what that costs.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks can show local variables, and those can hold a credential.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
run_commands.register(app)
lab_commands.register(app)
deploy_commands.register(app)


def main() -> None:
    # gRPC's C core would print its own version of errors that we explain.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app(prog_name="byzmarina")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
