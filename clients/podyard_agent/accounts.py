"""The Unix accounts that a root agent runs pods as."""

import contextlib
import os
import pwd
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from podyard_agent.launch_spec import Account

DEFAULT_USER = "nobody"


def find_account(name: str) -> Account:
    """Look up an account that pods may run as. Blocks.

    Raises LookupError, which says why, if there is no such account or its uid is 0.
    """
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise LookupError(f"there is no account {name!r}") from None
    if entry.pw_uid == 0:
        raise LookupError(f"the account {name!r} has uid 0, and no pod runs as root")
    return Account(
        name=entry.pw_name,
        uid=entry.pw_uid,
        gid=entry.pw_gid,
        groups=_groups_of(entry),
        home=entry.pw_dir,
        shell=entry.pw_shell,
    )


def _groups_of(entry: pwd.struct_passwd) -> list[int]:
    """An account's groups, as far as a process can have them, with its own group first."""
    try:
        groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    except OverflowError:  # macOS takes a signed id, which nobody's 4294967294 is not
        groups = []
    return list(dict.fromkeys([entry.pw_gid, *groups]))[: os.sysconf("SC_NGROUPS_MAX")]


def can_access(account: Account, path: Path, rights: int) -> bool:
    """Whether the file modes grant an account `rights`, such as os.R_OK, on a path.

    This is a forecast: it protects nothing.
    """

    def grants(each: Path, wanted: int) -> bool:
        facts = each.stat()
        if facts.st_uid == account["uid"]:
            shift = 6
        elif facts.st_gid in account["groups"]:
            shift = 3
        else:
            shift = 0
        return (stat.S_IMODE(facts.st_mode) >> shift) & wanted == wanted

    try:
        above = {*path.absolute().parents, *path.resolve().parents}
        return grants(path, rights) and all(grants(each, os.X_OK) for each in above)
    except OSError:
        return False


def hand_over(descriptor: int, account: Account | None) -> None:
    """Make an open file the account's. Writing to /dev/stdout, for one, opens a pipe anew."""
    is_pipe_without_owner = sys.platform != "linux" and stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    if account and not is_pipe_without_owner:
        os.fchown(descriptor, account["uid"], account["gid"])


def become(account: Account) -> None:
    """Change this process to an account for good."""
    os.setgroups(account["groups"])
    os.setregid(account["gid"], account["gid"])
    os.setreuid(account["uid"], account["uid"])


@contextlib.contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Give the whole process an account's rights while the block runs.

    Every thread is affected, so only supervisors may use this.
    """
    if account is None:
        yield
        return
    uid = os.geteuid()
    gid = os.getegid()
    groups = os.getgroups()
    try:
        os.setgroups(account["groups"])
        os.setegid(account["gid"])
        os.seteuid(account["uid"])
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(groups)
