"""Tells a plugin's failure from the engine's own.

A plugin's failure costs one pod a backoff. Any other exception leaves the engine's state in doubt,
and must reach the caller, which drops the engine.
"""

from types import TracebackType

from podyard_service.engine.errors import PluginError


class _PluginCalls:
    """A context manager that turns any exception into a PluginError.

    It is a class because `contextlib.contextmanager` costs several times as much for each use.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, Exception) and not isinstance(error, PluginError):
            raise PluginError(repr(error)) from error


# Put `with plugin_calls:` around a call of a plugin's code and the reading of its answer.
plugin_calls = _PluginCalls()
