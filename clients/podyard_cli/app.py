"""The table of commands."""

from typing import Annotated

import typer

from podyard import PodyardError
from podyard.manifests import ManifestError
from podyard_cli.commands import agent, apply, describe, end, get, logs, run, serve, watch
from podyard_cli.options import Namespace, Server
from podyard_cli.terminal import Failure, UsageFailure, say

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(serve.serve)
app.command()(agent.agent)
# Whatever follows the program's name is the program's own, even without "--".
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(apply.apply)
app.command()(get.get)
app.command()(describe.describe)
app.command()(logs.logs)
app.command()(watch.watch)
app.command()(end.cancel)
app.command()(end.delete)


@app.callback(invoke_without_command=True)
def podyard(
    context: typer.Context,
    server: Server = None,
    namespace: Namespace = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Place pods on nodes with kube-scheduler's rules, without Kubernetes."""
    if version:
        from importlib import metadata

        say(f"podyard {metadata.version('podyard')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def dispatch(arguments: list[str]) -> int:
    """Run one command line and give its exit code. What the user can put right is a Failure."""
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise UsageFailure(f"the argument {argument} is not UTF-8 text; retype it") from None
    command = typer.main.get_command(app)
    try:
        with command.make_context("podyard", arguments) as context:
            command.invoke(context)
    except typer.Exit as end:
        return end.exit_code
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "podyard")
        problem = " ".join(error.format_message().split()).rstrip(".")
        raise UsageFailure(f"{problem}; see `{path} --help`") from error
    except (ManifestError, PodyardError) as error:
        raise Failure(str(error)) from error
    return 0
