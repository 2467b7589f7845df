"""The Unix accounts that a root agent runs pods as."""

import contextlib
import os
import pwd
import stat
from collections.abc import Iterator
from pathlib import Path

from podyard_agent.launch_spec import Account

DEFAULT_USER = "nobody"


def find_account(name: str) -> Account:
    """Raises LookupError, which says why, for one that pods may not run as. Blocks."""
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
        groups=os.getgrouplist(entry.pw_name, entry.pw_gid),
        home=entry.pw_dir,
        shell=entry.pw_shell,
    )


def can_access(account: Account, path: Path, rights: int) -> bool:
    """Whether the modes grant `rights`, such as os.R_OK. A forecast: it protects nothing."""

    def grants(each: Path, wanted: int) -> bool:
        facts = each.stat()
        owns, shares = facts.st_uid == account["uid"], facts.st_gid in account["groups"]
        return stat.S_IMODE(facts.st_mode) >> (6 if owns else 3 * shares) & wanted == wanted

    try:
        above = {*path.absolute().parents, *path.resolve().parents}
        return grants(path, rights) and all(grants(each, os.X_OK) for each in above)
    except OSError:
        return False


@contextlib.contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Gives the whole process the account's rights for a moment, so it is for supervisors only."""
    if account is None:
        yield
        return
    uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
    try:
        os.setgroups(account["groups"])
        os.setegid(account["gid"])
        os.seteuid(account["uid"])
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(groups)
