"""`podyard serve`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from podyard_cli.terminal import UsageFailure


def serve(
    db: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="sqlite:///PATH or postgresql://...; by default podyard.db in PODYARD_HOME.",
        ),
    ] = None,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to listen. Port 0 picks a free one.")
    ] = "127.0.0.1:7451",
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="Profiles: a KubeSchedulerConfiguration or a Policy."),
    ] = None,
    insecure: Annotated[bool, Option("--insecure", help="Turn authentication off.")] = False,
    agent: Annotated[bool, Option("--agent", help="Also run pods on this machine.")] = False,
) -> None:
    """Run the scheduler."""
    match = re.fullmatch(r"(?:\[[^\]]+\]|[^:\s]+):([0-9]{1,5})", listen)
    if not match or int(match[1]) > 65535:
        raise UsageFailure(f"--listen {listen} is not HOST:PORT; write it like 127.0.0.1:7451")

    from podyard_cli import daemon

    daemon.run_until_signal(daemon.serve(db, listen, config, insecure, agent))
