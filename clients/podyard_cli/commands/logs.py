"""`podyard logs`."""

from typing import Annotated

from typer import Argument, Option

from podyard import AsyncClient, Unavailable, finished
from podyard.v1.pod_service_pb2 import PodRef
from podyard_cli.options import Namespace, Server
from podyard_cli.output import copy_output
from podyard_cli.session import with_client
from podyard_cli.summaries import pod_detail
from podyard_cli.targets import parse_targets, pod_words
from podyard_cli.terminal import Failure, UsageFailure, note


def logs(
    pod: Annotated[list[str], Argument(metavar="POD", hidden=True)],
    follow: Annotated[
        bool, Option("--follow", "-f", help="Wait for the attempt to start, and stay to its end.")
    ] = False,
    attempt: Annotated[
        int | None, Option(metavar="N", min=1, max=2**31 - 1, help="By default the latest.")
    ] = None,
    namespace: Namespace = None,
    server: Server = None,
) -> None:
    """Print a pod's output: stdout and stderr, merged."""
    targets = parse_targets(pod_words(pod), namespace)
    if len(targets.keys) != 1:
        raise UsageFailure("logs shows one pod at a time; give one name")
    ref = PodRef(namespace=targets.namespace, name=targets.names["Pod"][0])
    with_client(server, lambda client: _logs(client, ref, attempt or 0, follow))


async def _logs(client: AsyncClient, ref: PodRef, attempt: int, follow: bool) -> None:
    pod = await client.get_pod(ref.name, namespace=ref.namespace)
    ref.uid = pod.metadata.uid
    if pod.status.queue and follow and not attempt:
        note(f"podyard: pod {ref.name} is waiting: {pod_detail(pod)}")
        pod = await client.wait(ref, until=lambda state: not state.status.queue)
    if not pod.status.attempts:
        if finished(pod):
            raise Failure(f"pod {ref.name} has no output, since it never ran: {pod_detail(pod)}")
        raise Failure(f"pod {ref.name} has not started ({pod_detail(pod)}); add -f to wait for it")
    try:
        await copy_output(client, ref, attempt, follow)
    except Unavailable as error:
        _, put_off, why = str(error).partition(" cannot answer now: ")
        if not put_off or "agent" not in why:
            raise
        raise Failure(f"{why}; it holds the output, so start `podyard agent` there") from error
