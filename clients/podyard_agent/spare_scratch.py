"""Passes scratch directories that were left empty on to later attempts of the same account.

Making and removing directories would cost a node more than starting its short tasks does.
"""

import contextlib
import os
import stat
from collections import deque

from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.scratch import make_scratch, new_scratch_parent, remove_scratch, remove_tree

_MOST_SPARES = 64  # of one account


class SpareScratch:
    """Makes and removes scratch directories. Its methods block, and any thread may call them."""

    def __init__(self) -> None:
        self._spares: dict[int | None, deque[str]] = {}  # the parents, by the account's uid

    def make(self, spec: LaunchSpec) -> None:
        """As `make_scratch`."""
        if _is_plain(spec):
            with contextlib.suppress(IndexError, OSError):
                os.rename(self._of(spec).pop(), os.path.dirname(spec["scratch"]))
                return
        make_scratch(spec)

    def remove(self, spec: LaunchSpec) -> None:
        """As `remove_scratch`, for an attempt of which nothing runs any more."""
        scratch, spares = spec["scratch"], self._of(spec)
        parent = os.path.dirname(scratch)
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(os.lstat(scratch).st_mode)
            is_as_made = mode == 0o700 and not os.listdir(scratch)
            is_own = "work_dir" in spec and _is_plain(spec)
            if is_as_made and is_own and len(spares) < _MOST_SPARES:
                spare = new_scratch_parent(os.path.dirname(parent))
                os.rename(parent, spare)
                spares.append(spare)
                return
        remove_scratch(spec)

    def drop_all(self) -> None:
        for spares in list(self._spares.values()):
            with contextlib.suppress(IndexError):
                while True:
                    remove_tree(spares.pop())

    def _of(self, spec: LaunchSpec) -> deque[str]:
        return self._spares.setdefault(spec["account"]["uid"] if spec["account"] else None, deque())


def _is_plain(spec: LaunchSpec) -> bool:
    """Whether the attempt needs nothing beside its scratch directory."""
    has_files = spec["peers"] is not None or "has_script" in spec
    return not has_files and not any("image" in each for each in spec["commands"])
