"""`podyard simulate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from podyard_cli.dumps import print_json
from podyard_cli.terminal import Failure, note


def simulate(
    nodes: Annotated[Path, Option(metavar="CSV", help="Nodes in the openb format.")],
    pods: Annotated[Path, Option(metavar="CSV", help="Pods in the openb format.")],
    fill: Annotated[float, Option(metavar="X", min=0, max=100, help="GPU demand, of capacity.")],
    profile: Annotated[str, Option(metavar="NAME", help="The profile.")] = "default-scheduler",
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same result.")] = 0,
    output: Annotated[Literal["json"], Option("--output", "-o", help="As data.")] = "json",
) -> None:
    """Try profiles on a workload, with no real cluster."""
    from podyard_service.simulator.contenders import contenders
    from podyard_service.simulator.errors import SimulationError
    from podyard_service.simulator.openb import read_nodes, read_pods
    from podyard_service.simulator.packing import pack

    try:
        (contender,) = contenders([profile], [], note)
        result = asdict(pack(read_nodes(nodes), read_pods(pods), contender, fill, seed))
    except SimulationError as error:
        raise Failure(str(error)) from error
    del result["curve"]
    print_json(result)
