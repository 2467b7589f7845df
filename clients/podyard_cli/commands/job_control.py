"""`podyard hold`, `podyard release` and `podyard scale`."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from typer import Argument, Option

from podyard import AsyncClient, InvalidArgument
from podyard.v1.job_service_pb2 import JobRef
from podyard_cli.completing import names_of
from podyard_cli.options import Namespace, Server
from podyard_cli.session import with_client
from podyard_cli.targets import job_ref, job_words, parse_targets, title
from podyard_cli.terminal import Failure, say

_Jobs = Annotated[list[str], Argument(metavar="JOB", hidden=True, autocompletion=names_of("Job"))]
_Change = Callable[[AsyncClient, JobRef], Awaitable[None]]


def hold(jobs: _Jobs, namespace: Namespace = None, server: Server = None) -> None:
    """Start no more of a job's tasks. Those that have started run on."""
    _change_jobs(jobs, namespace, server, "held", lambda c, job: c.update_job(job, held=True))


def release(jobs: _Jobs, namespace: Namespace = None, server: Server = None) -> None:
    """Let a held job go on."""
    _change_jobs(jobs, namespace, server, "released", lambda c, job: c.update_job(job, held=False))


def scale(
    jobs: _Jobs,
    replicas: Annotated[int, Option(metavar="N", min=0, max=10**6, help="How many to keep.")],
    namespace: Namespace = None,
    server: Server = None,
) -> None:
    """Change how many replicas a job keeps running."""

    async def change(client: AsyncClient, job: JobRef) -> None:
        try:
            await client.update_job(job, replicas=replicas)
        except InvalidArgument as error:
            raise Failure(
                f"job/{job.name}: --{error}; `podyard update --parallelism` caps an array"
            ) from error

    _change_jobs(jobs, namespace, server, "scaled", change)


def _change_jobs(
    words: list[str], namespace: str | None, server: str | None, verb: str, change: _Change
) -> None:
    """Change each named job. All are looked up first, so that one wrong name changes nothing."""
    targets = parse_targets(job_words(words), namespace)

    async def work(client: AsyncClient) -> None:
        names = targets.names["Job"]
        for job in [await client.get_job(name, namespace=targets.namespace) for name in names]:
            await change(client, job_ref(job))
            say(f"{title(job)} {verb}")

    with_client(server, work)
