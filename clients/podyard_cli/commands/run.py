"""`podyard run`."""

import os
import re
from typing import Annotated

from typer import Argument, Exit, Option

import podyard
from podyard import AsyncClient, InvalidArgument
from podyard._builders import INHERITED_FOLDER
from podyard.v1.pod_pb2 import Pod
from podyard.v1.pod_service_pb2 import PodRef, SubmitPodsResponse
from podyard_cli.environment import pod_environment
from podyard_cli.explanations import placement_text
from podyard_cli.foreground import run_in_foreground
from podyard_cli.options import (
    GracePeriod,
    Labels,
    Namespace,
    Priority,
    PriorityClass,
    Resources,
    Server,
    Tolerations,
    pairs,
    quantities,
    tolerations,
)
from podyard_cli.session import with_client
from podyard_cli.terminal import Failure, UsageFailure, say

_RESTART_POLICIES = {"never": "Never", "onfailure": "OnFailure", "always": "Always"}
# The server names a field, and the user typed a flag.
_FLAGS = {
    "metadata.name": "--name",
    "metadata.namespace": "--namespace",
    "metadata.labels": "--label",
    "spec.node_selector": "--node-selector",
    "spec.priority": "--priority",
    "spec.priority_class_name": "--priority-class",
    "spec.scheduler_name": "--scheduler",
    "spec.tolerations": "--toleration",
    "spec.termination_grace_period_seconds": "--grace-period",
    "spec.containers[0].resources.requests": "--resource",
}


def run(
    command: Annotated[list[str], Argument(metavar="COMMAND", hidden=True)],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="By default made from the command.")
    ] = None,
    cpu: Annotated[str | None, Option(metavar="Q", help="CPUs to reserve; by default 1.")] = None,
    memory: Annotated[str | None, Option(metavar="Q", help="Memory to reserve: 4Gi.")] = None,
    resource: Resources = None,
    priority: Priority = None,
    priority_class: PriorityClass = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="NAME", help="The profile that places it; by default default-scheduler."),
    ] = None,
    toleration: Tolerations = None,
    label: Labels = None,
    node_selector: Annotated[
        list[str] | None, Option(metavar="K=V", help="A label the node must have. Repeatable.")
    ] = None,
    restart: Annotated[str, Option(metavar="POLICY", help="Never, OnFailure or Always.")] = "Never",
    grace_period: GracePeriod = None,
    at_most_once: Annotated[
        bool,
        Option(
            "--at-most-once", help="Never let two attempts overlap: kill it if its node is cut off."
        ),
    ] = False,
    env: Annotated[
        list[str] | None,
        Option("--env", "-e", metavar="K[=V]", help="Set or copy a variable. Repeatable."),
    ] = None,
    no_env: Annotated[bool, Option("--no-env", help="Send only the --env variables.")] = False,
    workdir: Annotated[
        str | None,
        Option(metavar="DIR", help="Where it starts; by default here. '' is a scratch folder."),
    ] = None,
    output: Annotated[
        str | None, Option(metavar="FILE", help="Also append its output to this file on the node.")
    ] = None,
    wait: Annotated[
        bool, Option("--wait", help="Show its output, exit with its code, cancel it on Ctrl-C.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say where it would go, and whom it would evict.")
    ] = False,
    namespace: Namespace = None,
    server: Server = None,
) -> None:
    """Submit a command as a pod, and print the pod's name.

    The command starts in this folder, with this environment and with no shell.
    """
    if not command[0]:
        raise UsageFailure("the command's first word is empty; name a program to run")
    if wait and dry_run:
        raise UsageFailure("a dry run leaves nothing to wait for; keep --wait or --dry-run")
    policy = _RESTART_POLICIES.get(restart.lower().replace("-", ""))
    if policy is None:
        raise UsageFailure(f"--restart {restart!r} is no policy; say Never, OnFailure or Always")
    try:
        pod = podyard.pod(
            name or "",
            generate_name=_name_prefix(command[0]),
            namespace=namespace or "default",
            command=command,
            resources={"cpu": "1"} | quantities(cpu, memory, resource),
            priority=priority,
            priority_class=priority_class or "",
            scheduler_name=scheduler or "",
            tolerations=tolerations(toleration),
            labels=pairs("--label", label),
            node_selector=pairs("--node-selector", node_selector),
            restart_policy=policy,
            grace_period=grace_period,
            at_most_once=at_most_once,
            annotations={INHERITED_FOLDER: "true"} if workdir is None else None,
            env=pod_environment(not no_env, env or []),
            working_dir=_working_folder(workdir),
            output_path=output or "",
        )
    except UnicodeError:
        raise Failure("a variable or the folder's path is not UTF-8 text; rename it") from None
    if wait:
        raise Exit(with_client(server, lambda c: run_in_foreground(c, _submit(c, pod))))
    response = with_client(server, lambda client: _send(client, pod, dry_run))
    name = response.pods[0].name
    say(f"pod/{name} {placement_text(response.placements[0])}" if dry_run else name)


def _name_prefix(program: str) -> str:
    words = re.findall(r"[a-z0-9]+", os.path.basename(program).lower())
    return ("-".join(words)[:30].rstrip("-") or "pod") + "-"


def _working_folder(given: str | None) -> str:
    try:
        return "" if given == "" else os.path.abspath(given or ".")
    except FileNotFoundError:
        raise Failure("the current folder is gone; change to another, or give --workdir") from None


async def _submit(client: AsyncClient, pod: Pod) -> PodRef:
    return (await _send(client, pod, dry_run=False)).pods[0]


async def _send(client: AsyncClient, pod: Pod, dry_run: bool) -> SubmitPodsResponse:
    try:
        return await client.submit([pod], dry_run=dry_run)
    except (InvalidArgument, podyard.AlreadyExists) as error:
        problem = re.sub(r"^pods\[0\](\.|: )", "", str(error))
        for field, flag in _FLAGS.items():
            problem = re.sub(rf"^{re.escape(field)}\b", flag, problem)
        raise Failure(problem) from error
