"""The agent's side of one supervisor: starting it, giving it orders and hearing its notices."""

import asyncio
import os
import select
import subprocess
import sys
from pathlib import Path

from podyard_agent.files import sync_directory
from podyard_agent.spec_builder import base_environment
from podyard_agent.supervisor_dir import SupervisorDir
from podyard_agent.supervisor_socket import listen

# Without `site` it starts sooner, and finds this very package whatever is installed.
_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from podyard_agent.supervisor import main; main(*sys.argv[2:])"
)
# The interpreter itself may need these.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# macOS does not always report the end of a FIFO to an event loop.
_POLL_SECONDS = 0.2 if sys.platform == "darwin" else 5.0
_LONGEST_ORDER = 64  # in bytes
_RETRY_SECONDS = 0.2
_CROWDED_BYTES = 4096  # a FIFO that holds so much may have been full


def launch(directory: SupervisorDir) -> subprocess.Popen[bytes]:
    """Make a supervisor's directory, and start it. Blocks, and may raise OSError.

    `alive` is open from before the fork, so after a crash a supervisor that exists is always seen.
    """
    directory.path.mkdir()
    inherited: list[int] = []
    try:
        for path in (directory.alive, directory.orders):
            os.mkfifo(path, 0o600)
            inherited.append(os.open(path, os.O_RDWR))
        inherited.append(listen(directory.socket).detach())
        directory.ledger.create()
        sync_directory(directory.path)
        sync_directory(directory.path.parent)
        loader = {name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ}
        arguments = map(str, (Path(__file__).parent.parent, directory.path, *inherited))
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *arguments],
            cwd="/",
            env=base_environment() | loader,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=inherited,
            start_new_session=True,
        )
    finally:
        for descriptor in inherited:
            os.close(descriptor)


class SupervisorClient:
    """Gives one supervisor orders, and wakes those who follow its records. It never blocks.

    Invariants:
    - `news` has an event for each record that is in use.
    - Once `is_gone`, it stays so, and every event has been set since.
    """

    def __init__(
        self, directory: SupervisorDir, process: subprocess.Popen[bytes] | None = None
    ) -> None:
        """Start to listen. A supervisor that an earlier agent started has no `process`."""
        self.directory = directory
        self.process = process
        self.news: dict[str, asyncio.Event] = {}  # by record
        self.is_gone = False
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._unsent: list[bytes] = []
        self._alive: int | None = None
        try:
            self._alive = os.open(directory.alive, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:  # backups and copies leave FIFOs out
            self.is_gone = True
        else:
            self._loop.add_reader(self._alive, self.read_notices)
            self.read_notices()  # old ones may hide that the supervisor has gone
            self._poll()

    def order(self, line: str, record: str) -> None:
        """Give an order, unless the supervisor is gone. Those of one turn of the loop go as one."""
        if not self._unsent:
            self._loop.call_soon(self._send_orders)
        self._unsent.append(f"{line} {record}".rstrip().encode() + b"\n")

    def read_notices(self) -> None:
        """Wake those whose records have news, or all if the supervisor has gone."""
        if self._alive is None:
            return
        try:
            data = os.read(self._alive, 2**20)
        except BlockingIOError:
            return
        if not data:
            self.is_gone = True
            self._stop_listening()
        names_records = data.endswith(b"\n") and len(data) < _CROWDED_BYTES
        for name in self.news.keys() & data.decode().split() if names_records else self.news:
            self.news[name].set()

    def close(self) -> None:
        """Stop listening, and let the supervisor exit once its attempts have ended."""
        self._stop_listening()
        if self.process and self.process.stdin:
            self.process.stdin.close()

    def _send_orders(self) -> None:
        """Write whole lines to `orders`, and try again later for as long as that fails."""
        try:
            while self._unsent and not self.is_gone:
                orders = os.open(self.directory.orders, os.O_RDWR | os.O_NONBLOCK)
                try:
                    lines = self._unsent[: select.PIPE_BUF // _LONGEST_ORDER]
                    os.write(orders, b"".join(lines))
                    del self._unsent[: len(lines)]
                finally:
                    os.close(orders)
        except FileNotFoundError:  # the state folder has been removed
            pass
        except OSError:
            self._loop.call_later(_RETRY_SECONDS, self._send_orders)
            return
        self._unsent.clear()

    def _poll(self) -> None:
        self._timer = self._loop.call_later(_POLL_SECONDS, self._poll)
        self.read_notices()

    def _stop_listening(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._alive is not None:
            self._loop.remove_reader(self._alive)
            os.close(self._alive)
            self._alive = None
