"""The entry point, and how every failure reaches the user."""

import gc
import io
import os
import signal
import sys

from podyard_cli.terminal import Failure, discard_stdout, note


def main() -> None:
    """Run the process's command line, and exit with its code."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed before the start, as by `>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # gRPC would print each failed TLS handshake beside the line that explains it.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # Loading modules makes no garbage, and the usual threshold would look for it 200 times.
    gc.set_threshold(200_000)
    try:
        # Imported here, so that Ctrl-C while it loads is as quiet as at any other time.
        from podyard_cli.app import dispatch

        code = dispatch(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        discard_stdout()
        code = 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("PODYARD_DEBUG"):
            raise
        code = _report(error)
    # The collection at exit would walk every loaded module, which takes a sixth of a short command.
    gc.freeze()
    sys.exit(code)


def _report(error: Exception) -> int:
    """Print an error in one line, and return the exit code for it."""
    try:
        sys.stdout.flush()
    except OSError:
        discard_stdout()
    if isinstance(error, Failure):
        note(f"error: {error}")
        return error.exit_code
    if isinstance(error, OSError) and error.strerror:
        subject = error.filename or "input or output failed"
        note(f"error: {subject}: {error.strerror}; put that right and try again")
    else:
        note(
            f"error: unexpected {type(error).__name__}: {error};"
            " set PODYARD_DEBUG=1 to see where it arose, and report it"
        )
    return 1
