"""The agent's side of a supervisor: starting it, giving it orders and waiting for its end."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from podyard_agent.attempt_dir import PEERS_FILE, AttemptDir
from podyard_agent.files import sync_directory, write_json
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.spec_builder import base_environment

# Without `site` it starts sooner, and finds this very package whatever is installed.
_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from podyard_agent.supervisor import main; main(*sys.argv[2:])"
)
# The interpreter itself may need these.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# macOS does not always report the end of a FIFO to an event loop.
_POLL_SECONDS = 0.2 if sys.platform == "darwin" else 5.0


def launch(spec: LaunchSpec, attempt_dir: AttemptDir, log: Path) -> subprocess.Popen[bytes]:
    """Record the attempt durably, then start its supervisor. Blocks.

    `alive` is open from before the fork, so after a crash a supervisor that exists is always seen.
    """
    log.mkdir(exist_ok=True)
    attempt_dir.path.mkdir()
    attempt_dir.unstarted.touch()
    scratch = Path(spec["scratch"]) if spec["account"] else attempt_dir.scratch
    if spec["account"]:
        # The parent stays root's, so the pod cannot swap what the agent later removes.
        attempt_dir.outside.symlink_to(scratch.parent)
        scratch.parent.mkdir(0o700)
        scratch.parent.chmod(0o711)
    scratch.mkdir(0o700)
    if spec["peers"] is not None:
        peers = scratch.with_name(PEERS_FILE)
        peers.write_text("".join(f"{address}\n" for address in spec["peers"]))
        peers.chmod(0o644)
    with contextlib.ExitStack() as stack:
        fifos = []
        for path in (attempt_dir.alive, attempt_dir.orders):
            os.mkfifo(path, 0o600)
            fifos.append(os.open(path, os.O_RDWR))
            stack.callback(os.close, fifos[-1])
        write_json(attempt_dir.spec, spec)
        sync_directory(attempt_dir.path.parent)
        loader = {name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ}
        import_root = Path(__file__).parent.parent
        arguments = map(str, (import_root, attempt_dir.path, log, *fifos))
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


def send_stop(attempt_dir: AttemptDir, grace: float) -> None:
    """Order a supervisor to stop its attempt within `grace` seconds."""
    _send(attempt_dir, f"stop {grace:.3f}")


def send_deadline(attempt_dir: AttemptDir, moment: float) -> None:
    """Give an at-most-once attempt's supervisor a new lease deadline."""
    _send(attempt_dir, f"until {moment!r}")


def _send(attempt_dir: AttemptDir, line: str) -> None:
    """Write one line to the `orders` FIFO. An order to a supervisor that is gone has no effect."""
    orders = os.open(attempt_dir.orders, os.O_RDWR | os.O_NONBLOCK)
    try:
        os.write(orders, f"{line}\n".encode())
    finally:
        os.close(orders)


def is_supervised(attempt_dir: AttemptDir) -> bool:
    """Whether the attempt's supervisor is alive."""
    if not attempt_dir.alive.exists():
        return False
    alive = os.open(attempt_dir.alive, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return bool(os.read(alive, 1))
    except BlockingIOError:
        return True
    finally:
        os.close(alive)


def may_have_run(attempt_dir: AttemptDir) -> bool:
    """Whether a command of the attempt may have started. If not, none ever will."""
    # In this order: without a supervisor, the mark no longer changes.
    return is_supervised(attempt_dir) or not attempt_dir.unstarted.exists()


async def watch_progress(attempt_dir: AttemptDir) -> AsyncGenerator[None, None]:
    """Yield at once, and then whenever there is new progress, until the supervisor is gone."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    try:
        alive = os.open(attempt_dir.alive, os.O_RDONLY | os.O_NONBLOCK)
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
