"""Finds what a container's mounts stand for on the node, just before each of its runs.

A pod can turn a folder into a link at any time, as from an init container. So links are resolved at
the last moment, and what the runtime has mounted is compared with what was allowed.
"""

import os
import re
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from podyard_agent.accounts import acting_as
from podyard_agent.launch_spec import Account, MountSpec
from podyard_agent.process_runner import StartError

_KINDS = {"Directory": stat.S_ISDIR, "File": stat.S_ISREG}


class Mount(NamedTuple):
    """A mount that is allowed."""

    spec: MountSpec
    option: str  # for the runtime's client
    found: os.stat_result


def resolve(spec: MountSpec, account: Account | None) -> Mount:
    """Find a mount's source with the account's rights, and check it. Raises StartError."""
    try:
        with acting_as(account):
            root = Path(os.path.realpath(spec["root"]))
            _check_allowed(spec, root)
            kind = spec["kind"].removesuffix("OrCreate")
            if not _KINDS.get(kind, bool)(root.stat().st_mode):
                raise _refusal(spec, f"it is no {kind.lower()}")
            source = Path(os.path.realpath(root / spec["sub_path"]))
            if not source.is_relative_to(root):
                raise _refusal(spec, f"its subPath {spec['sub_path']} leads out of it")
            _check_allowed(spec, source)
            if spec["sub_path"] and not (source.exists() or spec["read_only"]):
                source.mkdir(parents=True)
            found = _stat_without_links(source)
    except OSError as error:
        user = f" as {account['name']}" if account else ""
        raise _refusal(spec, f"{error.strerror} on this node{user}") from None
    if ":" in str(source):
        raise _refusal(spec, "the runtimes take no path with a colon")
    flags = ["ro" if spec["read_only"] else "rw", *["z"] * spec["private"]]
    return Mount(spec, f"--volume={source}:{spec['target']}:{','.join(flags)}", found)


def verify(mounts: list[Mount], pid: int) -> None:
    """Check that a container that has yet to start has what `resolve` found. Raises StartError."""
    lines = os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()).splitlines()
    points = {unescape_mountinfo(line.split(" ")[4]) for line in lines}
    for spec, _, found in mounts:
        if Path(spec["target"]) not in points:
            raise _refusal(spec, f"{spec['target']} leads through a link; name the link's target")
        if not os.path.samestat(found, os.stat(f"/proc/{pid}/root{spec['target']}")):
            raise _refusal(spec, "it was replaced while it was being mounted")


def unescape_mountinfo(text: str) -> Path:
    """Decode a path from mountinfo, which writes some characters as octal escapes."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text))


def _check_allowed(spec: MountSpec, path: Path) -> None:
    if not any(map(path.is_relative_to, spec["readable"])):
        raise _refusal(spec, "it lies in no folder that `podyard agent --allow-mount` names")
    if not (spec["read_only"] or any(map(path.is_relative_to, spec["writable"]))):
        raise _refusal(spec, "this node allows it only read-only")


def _stat_without_links(path: Path) -> os.stat_result:
    """The status of a path. Raises OSError if one of its folders has become a link."""
    only_path = os.O_PATH if sys.platform == "linux" else os.O_RDONLY
    parent = os.open("/", only_path)
    try:
        for name in path.parent.parts[1:]:
            child = os.open(name, only_path | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        return os.stat(path.name or ".", dir_fd=parent, follow_symlinks=False)
    finally:
        os.close(parent)


def _refusal(spec: MountSpec, why: str) -> StartError:
    what = f"the volume {spec['volume']}" if spec["private"] else spec["root"][:200]
    return StartError(f"cannot mount {what}: {why}")
