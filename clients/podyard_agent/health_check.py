"""Runs the operator's health check."""

import os
import signal
import subprocess
import tempfile
from typing import NamedTuple

from podyard_agent.runtime import wait_for_exit
from podyard_agent.spec_builder import base_environment

_ANSWER_SECONDS = 60
_LONGEST_REASON = 400


class HealthCheck(NamedTuple):
    """A shell command that exits with 0 on a healthy node, and the seconds between its runs."""

    command: str
    interval: float

    async def problem(self) -> str:
        """Run the command. Return why the node is unhealthy, or "" if it is healthy."""
        try:
            with tempfile.TemporaryFile() as output:
                process = subprocess.Popen(  # noqa: ASYNC220 (the loop's own way forks beside gRPC)
                    ["/bin/sh", "-c", self.command],
                    env=base_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
                try:
                    code = await wait_for_exit(process, _ANSWER_SECONDS)
                finally:
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)
                output.seek(max(0, output.seek(0, os.SEEK_END) - _LONGEST_REASON))
                said = output.read(_LONGEST_REASON).decode(errors="replace").replace("\0", " ")
        except OSError as error:
            return f"the health check cannot run: {error.strerror}"
        if code is None:
            return f"the health check did not end in {_ANSWER_SECONDS} s"
        last_line = said.strip().rpartition("\n")[2].strip()
        return "" if code == 0 else last_line or f"the health check exited with {code}"
