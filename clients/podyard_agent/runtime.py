"""The agent's side of Podman or Docker: finding one that works, and asking what it holds."""

import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from podyard.v1.node_pb2 import ContainerImage
from podyard_agent.cgroup_parent import CONTROLLERS
from podyard_agent.container_runner import error_line, removal_calls
from podyard_agent.errors import AgentError
from podyard_agent.image_names import image_aliases
from podyard_agent.launch_spec import ImageSpec, RuntimeClient

log = logging.getLogger("podyard.agent")

_CHOICES = {"auto": ("podman", "docker"), "podman": ("podman",), "docker": ("docker",), "none": ()}
# What the runtime's client takes from the agent's environment. No pod gets any of it.
_SETTINGS = re.compile(
    r"(CONTAINERS?|DOCKER|XDG|SSL_CERT|STORAGE)_\w+|REGISTRY_AUTH_FILE|DBUS_SESSION_BUS_ADDRESS"
    r"|(?i:(https?|no)_proxy)"
)
_ANSWER_SECONDS = 20.0
_POLL_SECONDS = 0.02
_ENGINE_FORMAT = "--format={{.Endpoints.docker.Host}}"
_MOST_IMAGES = 50
_MOST_NAMES = 16
_DOCKER_UNITS = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}


class RuntimeFailure(Exception):
    """A call to the runtime failed. The text says what the runtime did in place of answering."""


@dataclass(frozen=True)
class Runtime:
    """A container runtime that works, and what it can do."""

    client: RuntimeClient
    rootless: bool
    # The limits that it can enforce.
    controllers: frozenset[str]
    # Whether it can keep its containers' cgroups below the agent's.
    nests_cgroups: bool = False


class RuntimeFinder:
    """Looks for a runtime that works, among those that --runtime allows.

    Invariants:
    - One search runs at a time, and a caller that arrives during it takes its result.
    - A runtime that was found is kept, and no search follows.
    """

    def __init__(self, choice: str, base_env: Mapping[str, str]) -> None:
        if choice not in _CHOICES:
            raise AgentError(
                f"--runtime or PODYARD_RUNTIME is {choice[:40]!r}; say one of {', '.join(_CHOICES)}"
            )
        self._kinds = _CHOICES[choice]
        self._env = {**base_env} | {k: v for k, v in os.environ.items() if _SETTINGS.fullmatch(k)}
        self._found: Runtime | None = None
        self._searching = asyncio.Lock()
        self._problem = ""

    @property
    def has_found(self) -> bool:
        return self._found is not None

    async def find(self) -> Runtime | str:
        """Return the runtime, or why there is none.

        Until one is found each call searches again, as Docker's engine may start after the agent.
        """
        search_under_way = self._searching.locked()
        async with self._searching:
            if not self._found and not search_under_way:
                await self._search()
        return self._found or self._problem

    async def _search(self) -> None:
        problems = []
        for kind in self._kinds:
            if (program := shutil.which(kind)) is None:
                problems.append(f"{kind} is not installed")
                continue
            client = RuntimeClient(podman=kind == "podman", program=program, env=self._env)
            try:
                self._found = await _probe(client)
            except RuntimeFailure as error:
                problems.append(f"{kind} does not work ({error})")
                continue
            log.info("pods that name an image run through %s", program)
            if lacking := [name for name in CONTROLLERS if name not in self._found.controllers]:
                log.warning(
                    "containers' %s limits are not enforced, and only count when pods are placed: "
                    "%s has no cgroup for that",
                    " and ".join(lacking),
                    kind,
                )
            return
        problem = ", and ".join(problems) or "its runtime is set to none"
        if not self._problem:
            log.info("this agent cannot run images: %s", problem)
        self._problem = problem


async def cached_images(client: RuntimeClient) -> list[ContainerImage]:
    """List the largest cached images, which save the most to a pod. Raises RuntimeFailure."""
    list_images = _podman_images if client["podman"] else _docker_images
    try:
        found = await list_images(client)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise RuntimeFailure("its list of images is unreadable") from None
    images = []
    for size, names in sorted(found, key=lambda image: (-image[0], image[1])):
        if known := dict.fromkeys(each for name in names for each in image_aliases(name)):
            images.append(ContainerImage(names=list(known)[:_MOST_NAMES], size_bytes=max(0, size)))
    return images[:_MOST_IMAGES]


async def remove_container(image: ImageSpec) -> None:
    """Kill and remove a container, if it exists, and its secrets.

    Raises RuntimeFailure unless they are known to be gone.
    """
    container, *secrets = removal_calls(image)
    # An uninstalled runtime would never answer.
    if shutil.which(image["client"]["program"]):
        await _call_client(image["client"], container, harmless="no such container")
        for secret in secrets:
            await _call_client(image["client"], secret, harmless="no such secret")


async def wait_for_exit(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """A program's exit code, or None if it still runs after so long.

    This polls, since a thread that waited for a hung program would hold up the agent's exit.
    """
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    return process.returncode


async def _probe(client: RuntimeClient) -> Runtime:
    """Ask a client what its runtime can do. Raises RuntimeFailure."""
    answer = await _call_client(client, ["info", "--format={{json .}}"])
    parse = _parse_podman_info if client["podman"] else _parse_docker_info
    try:
        runtime = parse(client, json.loads(answer))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise RuntimeFailure("its answer to `info` is unreadable") from None
    if not client["podman"]:
        # The client would give containers the proxies in its settings, with any password. So
        # containers are created with no settings, and the engine is named instead.
        engine = await _call_client(client, ["context", "inspect", _ENGINE_FORMAT])
        client["create_options"] = ["--config=.", f"--host={engine.strip()}"]
    return runtime


def _parse_podman_info(client: RuntimeClient, info: Any) -> Runtime:
    host = info["host"]
    version = info["version"]["Version"]
    if int(version.partition(".")[0]) < 4:
        raise RuntimeFailure(f"it is version {version}, and 4 is the oldest that will do")
    rootless = host["security"]["rootless"]
    v1 = host["cgroupVersion"] == "v1"
    controllers: frozenset[str] = frozenset()
    if not (rootless and v1):
        controllers = frozenset(host["cgroupControllers"] or ())
    nests_cgroups = v1 and not rootless and host["cgroupManager"] == "cgroupfs"
    return Runtime(client, rootless, controllers, nests_cgroups)


def _parse_docker_info(client: RuntimeClient, info: Any) -> Runtime:
    # Some clients exit with 0 when they find no engine.
    if not info.get("ServerVersion"):
        raise RuntimeFailure(
            error_line("\n".join(info.get("ServerErrors") or ["it has no engine"]))
        )
    security = info.get("SecurityOptions") or ()
    if "name=userns" in security:
        raise RuntimeFailure("with userns-remap, its engine refuses the node's network")
    if rootless := "name=rootless" in security:
        log.warning(
            "Docker is rootless, so containers do not share the node's network: gangs cannot meet, "
            "and no port can be reached"
        )
    flags = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "cpuset": "CPUSet"}
    return Runtime(client, rootless, frozenset(name for name in flags if info.get(flags[name])))


async def _podman_images(client: RuntimeClient) -> list[tuple[int, list[str]]]:
    """List the size and the names of each image that Podman has."""
    rows = {
        row["Id"]: row
        for row in json.loads(await _call_client(client, ["images", "--format=json"]))
    }
    return [
        (row["Size"], sorted(row.get("Names") or ()) + sorted(row.get("RepoDigests") or ()))
        for row in rows.values()
    ]


async def _docker_images(client: RuntimeClient) -> list[tuple[int, list[str]]]:
    """List the size and the names of each image that Docker has."""
    listing = await _call_client(
        client, ["images", "--digests", "--no-trunc", "--format={{json .}}"]
    )
    images: dict[str, tuple[int, list[str]]] = {}
    for row in map(json.loads, listing.splitlines()):
        number, unit = re.findall(r"([0-9.]+(?:e\+[0-9]+)?) ?([kMGT]?B)", row["Size"])[0]
        _, names = images.setdefault(row["ID"], (round(float(number) * _DOCKER_UNITS[unit]), []))
        for mark, version in ((":", row["Tag"]), ("@", row["Digest"])):
            if version and "<none>" not in (row["Repository"], version):
                names.append(row["Repository"] + mark + version)
    return list(images.values())


async def _call_client(client: RuntimeClient, arguments: Sequence[str], harmless: str = "") -> str:
    """Run the runtime's client, and return its output. Raises RuntimeFailure.

    A failure whose error output contains `harmless` counts as success.
    """
    try:
        with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(  # noqa: ASYNC220 (the loop's own way forks beside gRPC)
                [client["program"], *arguments],
                cwd="/",
                env=client["env"],
                stdin=subprocess.DEVNULL,
                stdout=answer,
                stderr=errors,
            )
            try:
                if await wait_for_exit(process, _ANSWER_SECONDS) is None:
                    raise RuntimeFailure(f"it did not answer in {_ANSWER_SECONDS:g} s")
            finally:
                process.kill()
            answer.seek(0)
            errors.seek(0)
            error_text = errors.read().decode(errors="replace")
            if process.returncode and not (harmless and harmless in error_text.lower()):
                raise RuntimeFailure(
                    error_line(error_text) or f"it exited with {process.returncode}"
                )
            return answer.read().decode(errors="replace")
    except OSError as error:
        raise RuntimeFailure(error.strerror) from None
