"""A complete agent of your own: it runs each pod's first command as a child process.

    podyard serve
    python examples/custom_agent.py
    podyard run -- echo hello

It keeps no logs, so the output appears in its own terminal. It remembers nothing either, so it
takes its processes with it when it ends, and the server requeues their pods for the next one.
"""

import asyncio
import contextlib
import logging
import os
import signal
import sys

import podyard
from podyard.agent import Agent, Attempt, Refusal


class ProcessAgent(Agent):
    def __init__(self) -> None:
        super().__init__(podyard.node("custom", cpu=4, memory="8Gi"))
        self.processes: dict[Attempt, asyncio.subprocess.Process] = {}
        self.watchers: set[asyncio.Task[None]] = set()

    async def start(self, attempt: Attempt) -> None:
        container = attempt.pod.spec.containers[0]
        if container.image or not container.command:
            raise Refusal("this agent needs a command, and runs no images", permanent=True)
        # If this raises, as for a missing program, the pod fails with the error as its message.
        self.processes[attempt] = await asyncio.create_subprocess_exec(
            *container.command,
            *container.args,
            env={"PATH": os.defpath} | attempt.environment(container),
            cwd=container.working_dir or None,
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        watcher = asyncio.create_task(self.watch(attempt))
        self.watchers.add(watcher)
        watcher.add_done_callback(self.watchers.discard)

    async def stop(self, attempt: Attempt, grace: float) -> None:
        self.send(attempt, signal.SIGTERM)
        asyncio.get_running_loop().call_later(grace, self.send, attempt, signal.SIGKILL)

    async def watch(self, attempt: Attempt) -> None:
        try:
            attempt.exited(await self.processes[attempt].wait())
        finally:
            self.send(attempt, signal.SIGKILL)
            del self.processes[attempt]

    def send(self, attempt: Attempt, number: int) -> None:
        if process := self.processes.get(attempt):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        asyncio.run(ProcessAgent().run())
    except podyard.PodyardError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
