"""A tour of Podyard on this machine: a server, three agents, real commands, and a preemption.

Everything lives in a temporary folder and on a free port, and is gone when the tour ends.
"""

import contextlib
import io
import json
import os
import pwd
import re
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

PODYARD = [sys.executable, "-m", "podyard_cli"]
PATIENCE_SECONDS = 60
TRAINING = """\
if [ -e checkpoint ]; then echo "resuming from step $(cat checkpoint)"; exit; fi
trap 'echo $step > checkpoint; echo "saved a checkpoint at step $step"; exit' TERM
step=0
touch training
while [ $step -lt 600 ]; do step=$((step + 1)); sleep 0.2 & wait; done
"""


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if os.geteuid() == 0:
            # A root agent runs pods as nobody, and they share files with the tour.
            os.chown(folder, -1, pwd.getpwnam("nobody").pw_gid)
            folder.chmod(0o770)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PODYARD_")}
        self.env |= {"PODYARD_HOME": str(folder / "home"), "PODYARD_RUNTIME": "none"}
        # Pods' scratch folders go here too, since an agent may be stopped before it removes them.
        self.env["TMPDIR"] = str(folder)
        self.daemons: dict[subprocess.Popen[bytes], Path] = {}

    def start(self, line: str) -> Path:
        """Start a server or an agent, and give the file that takes its output."""
        print(f"$ podyard {line} &")
        log = self.folder / f"daemon-{len(self.daemons)}.log"
        with log.open("wb") as output:
            # In a session of its own it does not get Ctrl-C, and `close` decides the order.
            process = subprocess.Popen(
                [*PODYARD, *shlex.split(line)],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.daemons[process] = log
        return log

    def show(self, line: str) -> None:
        print(f"$ podyard {line}")
        code = self._run(line).returncode
        if code:
            sys.exit(f"The demo stops here: that command exited with {code}.")

    def get(self, what: str) -> Any:
        return json.loads(self._run(f"get {what} -o json", stdout=subprocess.PIPE).stdout or "{}")

    def status(self, pod: str) -> Any:
        return self.get(f"pod {pod}").get("status", {})

    def until(self, probe: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := probe()):
            for process, log in self.daemons.items():
                if process.poll() is not None:
                    sys.exit(f"The demo stops here: a process ended.\n{log.read_text()}")
            if time.monotonic() > deadline:
                sys.exit("The demo stops here: it has waited too long.")
            time.sleep(0.1)
        return value

    def close(self) -> None:
        """Pods outlive their agent by design, so they are ended first."""
        if len(self.daemons) > 1:
            with contextlib.suppress(subprocess.TimeoutExpired):
                line = "delete pods --all --force --wait"
                self._run(line, capture_output=True, timeout=10, start_new_session=True)
        leftovers = []
        for process in reversed(self.daemons):
            if process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    leftovers += psutil.Process(process.pid).children(recursive=True)
                process.terminate()
        for process in self.daemons:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        for leftover in leftovers:
            with contextlib.suppress(psutil.Error):
                leftover.kill()

    def _run(self, line: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
        command = [*PODYARD, *shlex.split(line)]
        return subprocess.run(command, env=self.env, cwd=self.folder, **options)


def tour(demo: Demo) -> None:
    print("# A server, and three agents that each offer part of this machine as a node.")
    log = demo.start("serve --listen 127.0.0.1:0")
    address = demo.until(lambda: re.search(r"listening on (\S+)\n", log.read_text()))[1]
    demo.env["PODYARD_SERVER"] = address
    demo.start("agent --name small-1 --cpu 2 --memory 4Gi")
    demo.start("agent --name small-2 --cpu 2 --memory 4Gi")
    demo.start("agent --name big --cpu 8 --memory 32Gi --label disk=ssd")
    demo.until(lambda: len(demo.get("nodes").get("items", ())) == 3)
    demo.show("get nodes")

    print("\n# With --wait, a pod behaves like a local command: its output, and its exit code.")
    demo.show("run --name hello --node-selector disk=ssd --wait -- echo hello from a pod")

    print("\n# Only one node has 6 CPUs. While the first of these runs, the second has to wait.")
    demo.show(
        "run --name first --cpu 6 -- sh -c"
        " 'for i in $(seq 600); do [ -e done ] && break; sleep 0.2; done'"
    )
    demo.show("run --name second --cpu 6 -- echo my turn at last")
    demo.until(lambda: demo.status("second").get("reason"))
    demo.show("get pods")
    demo.show("explain second")

    print("\n# The first pod ends when a file appears. Its CPUs return, and the second is bound.")
    print("$ touch done")
    (demo.folder / "done").touch()
    demo.show("logs -f second")
    demo.until(lambda: demo.status("second").get("phase") == "Succeeded")
    demo.show("get pods")
    preemption(demo)


def preemption(demo: Demo) -> None:
    print("\n# A long job takes the big node. On SIGTERM it saves a checkpoint to resume from.")
    script = demo.folder / "train.sh"
    script.write_text(TRAINING)
    script.chmod(0o644)
    demo.show("run --name train --cpu 6 -- sh train.sh")
    demo.until((demo.folder / "training").exists)

    print(
        "\n# An urgent pod needs those CPUs. It preempts the job, and starts once that has exited."
    )
    demo.show("run --name urgent --cpu 6 --priority 1000 --dry-run -- echo urgent work done")
    demo.show("run --name urgent --cpu 6 --priority 1000 --wait -- echo urgent work done")

    print("\n# The job kept its place in line, and runs again.")
    demo.until(lambda: demo.status("train").get("phase") == "Succeeded")
    demo.show("logs train --attempt 1")
    demo.show("logs train --attempt 2")
    demo.show("describe pod train")


def temporary_folder() -> Path:
    """Root's own TMPDIR may be closed to its pods."""
    usual = Path(tempfile.gettempdir()).resolve()
    is_open = all(each.stat().st_mode & stat.S_IXOTH for each in (usual, *usual.parents))
    return usual if is_open or os.geteuid() != 0 else Path("/tmp")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def leave(number: int, _: object) -> None:
        sys.exit(128 + number)

    for number in endings:
        signal.signal(number, leave)
    with tempfile.TemporaryDirectory(prefix="podyard-demo-", dir=temporary_folder()) as folder:
        demo = Demo(Path(folder))
        try:
            tour(demo)
        finally:
            for number in endings:
                signal.signal(number, signal.SIG_IGN)
            demo.close()
    print("\n# All cleaned up. To keep going on your own: podyard serve --agent")


if __name__ == "__main__":
    main()
