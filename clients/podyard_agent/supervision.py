"""The agent's side of a supervisor: starting it, giving it orders and waiting for its end."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from podyard_agent.files import sync_folder, write_json
from podyard_agent.folder import PEERS_FILE, AttemptFolder, Plan
from podyard_agent.plan import base_environment

# Without `site` it starts sooner, and finds this very package whatever is installed.
_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from podyard_agent.supervisor import main; main(*sys.argv[2:])"
)
# The interpreter itself may need these.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# macOS does not always report the end of a FIFO to an event loop.
_POLL_SECONDS = 0.2 if sys.platform == "darwin" else 5.0


def launch(plan: Plan, folder: AttemptFolder, log: Path) -> subprocess.Popen[bytes]:
    """Record the attempt durably, then start its supervisor. Blocks.

    `alive` is open from before the fork, so after a crash a supervisor that exists is always seen.
    """
    log.mkdir(exist_ok=True)
    folder.path.mkdir()
    folder.unstarted.touch()
    scratch = Path(plan["scratch"]) if plan["account"] else folder.scratch
    if plan["account"]:
        # The outer folder stays root's, so the pod cannot swap what the agent later removes.
        folder.outside.symlink_to(scratch.parent)
        scratch.parent.mkdir(0o700)
        scratch.parent.chmod(0o711)
    scratch.mkdir(0o700)
    if plan["peers"] is not None:
        peers = scratch.with_name(PEERS_FILE)
        peers.write_text("".join(f"{address}\n" for address in plan["peers"]))
        peers.chmod(0o644)
    with contextlib.ExitStack() as stack:
        fifos = []
        for path in (folder.alive, folder.orders):
            os.mkfifo(path, 0o600)
            fifos.append(os.open(path, os.O_RDWR))
            stack.callback(os.close, fifos[-1])
        write_json(folder.plan, plan)
        sync_folder(folder.path.parent)
        loader = {name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ}
        arguments = map(str, (Path(__file__).parent.parent, folder.path, log, *fifos))
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *arguments],
            cwd="/",
            env=base_environment() | loader,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=fifos,
            start_new_session=True,
        )


def order_stop(folder: AttemptFolder, grace: float) -> None:
    _order(folder, f"stop {grace:.3f}")


def order_deadline(folder: AttemptFolder, moment: float) -> None:
    _order(folder, f"until {moment!r}")


def _order(folder: AttemptFolder, line: str) -> None:
    """An order to a supervisor that is gone has no effect."""
    orders = os.open(folder.orders, os.O_RDWR | os.O_NONBLOCK)
    try:
        os.write(orders, f"{line}\n".encode())
    finally:
        os.close(orders)


def is_supervised(folder: AttemptFolder) -> bool:
    if not folder.alive.exists():
        return False
    alive = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return bool(os.read(alive, 1))
    except BlockingIOError:
        return True
    finally:
        os.close(alive)


def may_have_run(folder: AttemptFolder) -> bool:
    """False only if no command of the attempt has started, or ever will."""
    # In this order: without a supervisor, the mark no longer changes.
    return is_supervised(folder) or not folder.unstarted.exists()


async def news(folder: AttemptFolder) -> AsyncGenerator[None, None]:
    """Yields at once, then whenever there is new progress, until the supervisor is gone."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        alive = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        # Backups and copies leave FIFOs out.
        return
    try:
        yield
        while True:
            try:
                if not os.read(alive, 4096):
                    return
            except BlockingIOError:
                readable.clear()
                loop.add_reader(alive, readable.set)
                timer = loop.call_later(_POLL_SECONDS, readable.set)
                try:
                    await readable.wait()
                finally:
                    timer.cancel()
                    loop.remove_reader(alive)
            else:
                yield
    finally:
        os.close(alive)
