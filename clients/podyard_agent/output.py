"""The way of an attempt's output: from its pipe to its log, and to the pod's output file."""

import os
import sys
from pathlib import Path

from podyard_agent.accounts import acting_as
from podyard_agent.files import read_available
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.logs import LogWriter
from podyard_agent.process_runner import StartError


class Output:
    """The pipe to which all of an attempt's containers write."""

    def __init__(self, spec: LaunchSpec) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._account = spec["account"]
        self._path = spec["output_path"]
        self._log = LogWriter(Path(spec["log_dir"]))
        self._file: int | None = None

    def open(self) -> None:
        """Open the pod's `output_path`, if any, with the account's rights. Raises StartError."""
        if (account := self._account) and sys.platform == "linux":
            # Writing to /dev/stdout opens the pipe anew.
            os.fchown(self.writer, account["uid"], account["gid"])
        if self._path:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
                with acting_as(account):
                    self._file = os.open(self._path, flags, 0o666)
            except OSError as error:
                user = f" as {account['name']}" if account else ""
                why = f"cannot open the output file {self._path} on this node{user}"
                raise StartError(f"{why}: {error.strerror}") from None

    def pass_on(self) -> None:
        """Keep what the pipe holds."""
        if data := read_available(self.reader):
            self._write(data)

    def add_notice(self, text: str) -> None:
        """Add a line of Podyard's own, after what the pod has written so far."""
        self.pass_on()
        self._write(self._log.format_notice(text))

    def close(self) -> None:
        self.pass_on()
        self._log.close()
        self._close_file()
        os.close(self.reader)
        os.close(self.writer)

    def _write(self, data: bytes) -> None:
        """Write to the log and to the output file. An output file that fails is given up."""
        self._log.write(data)
        try:
            while data and self._file is not None:
                # Root's writes would pass quotas, and leave a file its set-user-id bit.
                with acting_as(self._account):
                    data = data[os.write(self._file, data) :]
        except OSError as error:
            self._close_file()
            self._log_failure(error)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            try:
                os.close(file)
            except OSError as error:  # NFS may tell of a failed write only now
                self._log_failure(error)

    def _log_failure(self, error: OSError) -> None:
        text = f"stopped writing to {self._path}: {error.strerror}"
        self._log.write(self._log.format_notice(text))
