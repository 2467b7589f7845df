"""The entry point: the table of commands, and how every failure reaches the user."""

import sys

import typer

from podyard_cli.commands import serve
from podyard_cli.terminal import Failure, note

app = typer.Typer(add_completion=False)
app.command()(serve.serve)


@app.callback()
def podyard() -> None:
    """Place pods on nodes with kube-scheduler's rules, without Kubernetes."""


def main() -> None:
    try:
        sys.exit(typer.main.get_command(app).main(prog_name="podyard", standalone_mode=False))
    except (Failure, typer.TyperException) as error:
        note(f"error: {error}")
        sys.exit(error.exit_code)
