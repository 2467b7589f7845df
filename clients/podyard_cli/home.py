"""The server's share of PODYARD_HOME: the folder itself and the token file."""

import logging
import os
import secrets
import tempfile
from pathlib import Path

from podyard._settings import home, token_path
from podyard_cli.terminal import Failure

log = logging.getLogger("podyard")


def make_home() -> Path:
    folder = home().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(
            f"cannot create {folder}: {error.strerror}; set PODYARD_HOME to a folder you can write"
        ) from error
    return folder


def server_token() -> str:
    """PODYARD_TOKEN, else the token file's content. The file is made if it is missing."""
    if token := os.environ.get("PODYARD_TOKEN", "").strip():
        return _usable(token, "PODYARD_TOKEN", "set another, or unset it")
    path = token_path()
    try:
        if not path.exists():
            _create(path)
        if path.stat().st_mode & 0o077:
            log.warning("other users can open %s; run chmod 600 on it", path)
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        raise Failure(
            f"cannot use {path}: {error.strerror}; set PODYARD_HOME to a folder you can write"
        ) from error
    return _usable(token, str(path), "remove the file to get a new one")


def _usable(token: str, source: str, remedy: str) -> str:
    # gRPC metadata carries printable ASCII only.
    if not (token and token.isascii() and token.isprintable()):
        raise Failure(f"{source} does not hold a token (one line of ASCII); {remedy}")
    return token


def _create(path: Path) -> None:
    """The file appears whole and with mode 0600, and of two racing servers the first wins."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".token-") as draft:
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return
