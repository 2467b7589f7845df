"""One container of a pod, run from an image by calls to Podman's or Docker's client.

The container is no child of the supervisor, and a client's death does not end it. So signals go
through the runtime, and a run is over only after the call that removes its container. The calls
are children that the supervisor reaps like any other, so a slow pull holds up no order and no log.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from podyard_agent.container import CannotStart, Container, exit_code_of
from podyard_agent.folder import Command, ImagePlan, Plan

_RUNTIME_FAILED = 125
_KILLED = 128 + signal.SIGKILL
_RESEND_SECONDS = 0.2
# How long a client may go on once its container is to be killed.
_CLIENT_GRACE = 5.0
_LONGEST_COMPLAINT = 400


class _Answer(NamedTuple):
    code: int
    text: str
    errors: str


# Yields a client's arguments, and is sent what came of that call.
_Calls = Generator[list[str], _Answer, None]


class _Stopped(Exception):
    pass


def complaint(errors: str) -> str:
    """The line of a client's error output that says what went wrong."""
    lines = [line.strip() for line in errors.splitlines() if line.strip()] or [""]
    line = next((each for each in reversed(lines) if each.startswith("Error")), lines[-1])
    return line.removeprefix("Error: ")[-_LONGEST_COMPLAINT:]


def removals(image: ImagePlan) -> list[list[str]]:
    """The call that kills and removes the container, then those that remove its secrets."""
    at_once = ["--ignore", "--time=0"] if image["client"]["podman"] else []
    secrets = (["secret", "rm", name] for name in _secret_names(image))
    return [["rm", "--force", "--volumes", *at_once, image["container"]], *secrets]


def _secret_names(image: ImagePlan) -> list[str]:
    return [f"{image['container']}-{index}" for index in range(len(image["secrets"]))]


def _archive_folder(name: str, archive: Path) -> None:
    import tarfile  # Few supervisors need it, and each would pay for it at its start.

    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
    archive.write_bytes(entry.tobuf() + bytes(2 * tarfile.BLOCKSIZE))


class ImageContainer(Container):
    def __init__(self, command: Command, plan: Plan, folder: Path) -> None:
        super().__init__(command, plan)
        self._image = command["image"]
        self._name = self._image["container"]
        self._podman = self._image["client"]["podman"]
        # The clients' working folder, for what they read and what they answer.
        self._folder = folder / self._name
        self._calls: _Calls | None = None
        self._verb = ""
        self._output = subprocess.DEVNULL
        # The signal that the container has yet to get, and the call that is sending one.
        self._unsent: signal.Signals | None = None
        self._sender: tuple[subprocess.Popen[bytes], signal.Signals] | None = None
        self._send_at = 0.0
        self._killed_at: float | None = None

    @property
    def done(self) -> bool:
        return self.due is None and self._calls is None

    @property
    def holds_up_the_next(self) -> bool:
        return self.exit_code is None and (self.starting or self.due is not None)

    def start(self, output: int) -> None:
        self.due, self._output, self._killed_at = None, output, None
        self.starting, self.ending, self.out_of_memory = True, False, False
        self._folder.mkdir(0o700, exist_ok=True)
        (self._folder / "in").write_bytes(b"")
        (self._folder / "oom").unlink(missing_ok=True)
        self._calls = self._run()
        self._call(next(self._calls))

    def reaped(self, pid: int, status: int) -> bool:
        if self._sender and self._sender[0].pid == pid:
            (sender, sent), self._sender = self._sender, None
            sender.returncode = exit_code_of(status)
            # It fails while the container is still on its way up.
            self._send_at = time.monotonic() + _RESEND_SECONDS if sender.returncode else 0.0
            if not sender.returncode and self._unsent == sent:
                self._unsent = None
        if self._calls is None or self.process is None or self.process.pid != pid:
            return False
        self.process.returncode = code = exit_code_of(status)
        self.process = None
        text, errors = (
            (self._folder / name).read_text("utf-8", "replace") for name in ("out", "errors")
        )
        try:
            self._call(self._calls.send(_Answer(code, text.strip(), errors)))
        except StopIteration:
            self._calls = None
        return self._calls is None

    def terminate(self) -> None:
        self.due = None
        if not self.terminated:
            self.terminated, self._unsent = True, signal.SIGTERM
            if self._verb == "pull":
                self._kill_client()

    def kill(self) -> None:
        self.due = None
        if self._calls is None:
            return
        if self._killed_at is None:
            self.terminated, self._unsent = True, signal.SIGKILL
            self._killed_at = time.monotonic()
        if self._verb == "pull" or time.monotonic() > self._killed_at + _CLIENT_GRACE:
            # Each further call gets its own time. What stays unremoved falls to the agent.
            self._killed_at = time.monotonic()
            self._kill_client()
        self.check_group()

    def check_group(self) -> None:
        ready = self._verb == "start" and time.monotonic() >= self._send_at
        if self._unsent and ready and not (self._sender and self._sender[1] == self._unsent):
            self._drop_sender()
            arguments = ["kill", f"--signal={self._unsent.name}", self._name]
            sender = self._spawn(arguments, subprocess.DEVNULL, subprocess.DEVNULL)
            self._sender = sender, self._unsent

    def _run(self) -> _Calls:
        try:
            yield from self._create()
            self.starting, self._started = False, time.monotonic()
            attached = yield ["start", "--attach", self._name]
            self._drop_sender()
            self.exit_code, self.ending = attached.code, True
            yield from self._examine()
        except CannotStart as failure:
            self.failure = failure
        except _Stopped:
            pass
        self.starting = False
        if self.may_remain:
            container, *secrets = removals(self._image)
            self.may_remain = bool((yield container).code)
            for secret in secrets:
                self.may_remain |= bool((yield secret).code)

    def _create(self) -> _Calls:
        image = self._image
        if not (found := (yield from self._find())):
            self.news = f"pulling the image {image['image']}"
            what = f"this node lacks the image {image['image']}, and cannot pull it"
            self._require((yield ["pull", "--quiet", image["source"]]), what)
            self.news = f"pulled the image {image['image']}"
            if not (found := (yield from self._find())):
                raise CannotStart(f"the image {image['image']} is gone again", _RUNTIME_FAILED)
        self.may_remain = True
        what, options = f"cannot create {self.label} from {image['image']}", [*image["options"]]
        for secret, name in zip(_secret_names(image), image["secrets"], strict=True):
            (self._folder / "secret").write_bytes(image["secrets"][name].encode())
            self._require((yield ["secret", "create", secret, "secret"]), what)
            options.append(f"--secret={secret},type=env,target={name}")
        lines = "".join(f"{name}={value}\n" for name, value in image["variables"].items())
        (self._folder / "env").write_bytes(lines.encode())
        create = ["create", *options, "--env-file=env", "--", found, *image["arguments"]]
        self._require((yield create), what)
        if self._podman:
            yield from self._initialise()

    def _find(self) -> Generator[list[str], _Answer, str]:
        """The id of the cached image, or else nothing."""
        for name in self._image["local_names"]:
            answer = yield ["image", "inspect", "--format={{.Id}}", "--", name]
            self._go_on()
            if not answer.code:
                return answer.text
        return ""

    def _initialise(self) -> _Calls:
        """Apart from the start, whose failures Podman does not tell from the command's own."""
        answer = yield ["init", self._name]
        if answer.code and re.search(r"workdir .* does not exist", answer.errors):
            # Kubernetes and Docker make a working folder that the image lacks.
            _archive_folder(self._image["working_dir"], self._folder / "in")
            yield ["cp", "-", f"{self._name}:/"]
            answer = yield ["init", self._name]
        self._go_on()
        if answer.code:
            raise self._refusal(complaint(answer.errors))

    def _examine(self) -> _Calls:
        answer = yield ["container", "inspect", "--format={{json .State}}", self._name]
        try:
            state = json.loads(answer.text)
        except ValueError:
            return
        if state["Status"] in ("created", "initialized") and not self.terminated:
            raise self._refusal(state.get("Error") or "its log has the runtime's reason")
        # If the client has died before its container, the removal kills that.
        self.exit_code = state["ExitCode"] if state["Status"] in ("exited", "stopped") else _KILLED
        # Podman 4 can miss the mark that its monitor leaves in the client's working folder.
        self.out_of_memory = state["OOMKilled"] or (self._folder / "oom").exists()

    def _refusal(self, why: str) -> CannotStart:
        code = _RUNTIME_FAILED
        if "exec: " in why:
            code = 127 if re.search("not found|no such file", why) else 126
            why = why[why.index("exec: ") :]
        return CannotStart(f"cannot start {self.label} from {self._image['image']}: {why}", code)

    def _require(self, answer: _Answer, what: str) -> None:
        self._go_on()
        if answer.code:
            why = complaint(answer.errors) or f"the runtime exited with {answer.code}"
            raise CannotStart(f"{what}: {why}", _RUNTIME_FAILED)

    def _go_on(self) -> None:
        if self.terminated:
            raise _Stopped

    def _call(self, arguments: list[str]) -> None:
        self._verb = arguments[0]
        with (self._folder / "out").open("wb") as out, (self._folder / "errors").open("wb") as err:
            if self._verb == "start":
                self.process = self._spawn(arguments, self._output, self._output)
            else:
                self.process = self._spawn(arguments, out.fileno(), err.fileno())

    def _spawn(self, arguments: list[str], out: int, errors: int) -> subprocess.Popen[bytes]:
        client = self._image["client"]
        with (self._folder / "in").open("rb") as given:
            return subprocess.Popen(
                [client["program"], *arguments],
                cwd=self._folder,
                env=client["env"],
                stdin=given,
                stdout=out,
                stderr=errors,
                process_group=0,
            )

    def _kill_client(self) -> None:
        if self.process:
            _kill_group(self.process)

    def _drop_sender(self) -> None:
        if self._sender:
            _kill_group(self._sender[0])
            # The supervisor reaps it, and Popen must not try to.
            self._sender[0].returncode, self._sender = _KILLED, None


def _kill_group(client: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(client.pid, signal.SIGKILL)
