"""The environment that `podyard run` sends with a pod."""

import contextlib
import os
import re

from podyard import PodyardError
from podyard._internal.settings import given_token, stored_token, token_path
from podyard_cli.terminal import UsageFailure, note

# Podyard's own settings, and what describes this machine, this login or this shell.
_NOT_INHERITED = re.compile(
    r"""PODYARD_.* | SSH_.* | XDG_(RUNTIME_DIR|SEAT|SESSION_.*|VTNR) | (\w+_)VISIBLE_DEVICES
    | HOST | HOSTNAME | DISPLAY | WAYLAND_DISPLAY | XAUTHORITY | WINDOWID | GPU_DEVICE_ORDINAL
    | DBUS_SESSION_BUS_ADDRESS | GPG_AGENT_INFO | GPG_TTY | KRB5CCNAME | TMPDIR
    | PET_(NNODES|NODE_RANK|LOCAL_ADDR|MASTER_.*|RDZV_.*)
    | TMUX | TMUX_PANE | STY | COLUMNS | LINES | PWD | OLDPWD | SHLVL | _
    | HOME | USER | LOGNAME | INVOCATION_ID | JOURNAL_STREAM | NOTIFY_SOCKET | GRPC_VERBOSITY""",
    re.VERBOSE,
)
# A shorter token, such as "dev", turns up inside other values by chance.
_DISTINCTIVE_LENGTH = 12


def pod_environment(inherit: bool, settings: list[str]) -> dict[str, str]:
    """A pod's variables: with `inherit` those of this process that may travel, then --env's.

    `settings` are NAME=VALUE, or a NAME to copy, and are sent whatever the name.
    """
    environment = _inherited() if inherit else {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not name or not (equals or name in os.environ):
            raise UsageFailure(f"--env {setting!r} names no variable that is set; write NAME=VALUE")
        environment[name] = value if equals else os.environ[name]
    return dict(sorted(environment.items()))


def _inherited() -> dict[str, str]:
    """This process's variables, without those that describe this machine or hold a token."""
    tokens = _tokens()
    environment = {}
    for name, value in os.environ.items():
        if not name or _NOT_INHERITED.fullmatch(name) or any(_holds(value, t) for t in tokens):
            continue
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            note(f"warning: the variable {name} is not UTF-8 text, so the pod does not get it")
        else:
            environment[name] = value
    return environment


def _tokens() -> list[str]:
    """The user's tokens, which no inherited variable may carry.

    The file's token is a credential even while PODYARD_TOKEN overrides it.
    """
    tokens = [given_token(None)]
    with contextlib.suppress(PodyardError):
        tokens.append(stored_token(token_path()))
    return [token for token in tokens if token]


def _holds(value: str, token: str) -> bool:
    return token in value if len(token) >= _DISTINCTIVE_LENGTH else token == value.strip()
