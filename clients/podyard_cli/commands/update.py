"""`podyard update`."""

from typing import Annotated

from typer import Argument, Option

from podyard import AsyncClient, FailedPrecondition, InvalidArgument
from podyard_cli.options import Namespace, Priority, PriorityClass, Server, Tolerations, tolerations
from podyard_cli.session import with_client
from podyard_cli.targets import parse_targets, pod_ref, pod_words, title
from podyard_cli.terminal import Failure, UsageFailure, say

# The server names a field, and the user typed a flag.
_FLAGS = {"priority_class_name": "--priority-class", "tolerations": "--toleration"}


def update(
    pods: Annotated[list[str], Argument(metavar="POD", hidden=True)],
    priority: Priority = None,
    priority_class: PriorityClass = None,
    toleration: Tolerations = None,
    clear_tolerations: Annotated[
        bool, Option("--clear-tolerations", help="First drop the tolerations that it has.")
    ] = False,
    namespace: Namespace = None,
    server: Server = None,
) -> None:
    """Change a waiting pod's priority, or add tolerations."""
    targets, added = parse_targets(pod_words(pods), namespace), tolerations(toleration)
    if priority is not None and priority_class is not None:
        raise UsageFailure("--priority and --priority-class both set the priority; keep one")
    if priority is None and priority_class is None and not added and not clear_tolerations:
        raise UsageFailure("say what to change, with --priority, --priority-class or --toleration")

    async def work(client: AsyncClient) -> None:
        names = targets.names["Pod"]
        for pod in [await client.get_pod(name, namespace=targets.namespace) for name in names]:
            kept = [] if clear_tolerations else [t for t in pod.spec.tolerations if t not in added]
            try:
                await client.update_pod(
                    pod_ref(pod),
                    priority=priority,
                    priority_class=priority_class,
                    tolerations=[*kept, *added] if added or clear_tolerations else None,
                )
            except FailedPrecondition as error:
                raise Failure(f"{error}; only a pod that waits can be changed") from error
            except InvalidArgument as error:
                field, _, problem = str(error).partition(": ")
                flag = next((flag for word, flag in _FLAGS.items() if word in field), field)
                raise Failure(f"{flag}: {problem}") from error
            say(f"{title(pod)} updated")

    with_client(server, work)
