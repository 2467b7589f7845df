"""The log of a server or an agent: lines of text, or one JSON object a line."""

import json
import logging
import os
from datetime import UTC, datetime

from podyard_cli.terminal import UsageFailure, printable

_FORMATS = ("text", "json")
_LEVELS = ("debug", "info", "warning", "error")
_OWN_LOGGERS = ("podyard", "podyard_agent", "podyard_service", "podyard_storage")
_FIELDS = ("node", "pod", "leader")  # what a record may bring in `extra`


class TextFormat(logging.Formatter):
    """Formats a record as text in which nothing can act on a terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """The record's lines. A traceback is indented, so that none of it can pass for a record."""
        return "\n  ".join(map(printable, super().format(record).split("\n")))


class JsonFormat(logging.Formatter):
    """Formats a record as one JSON object on one line."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: str(getattr(record, name)) for name in _FIELDS if hasattr(record, name)}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        # Strict readers refuse the lone surrogates that stand for undecodable bytes.
        return json.dumps(
            {k: v.encode(errors="backslashreplace").decode() for k, v in entry.items()}
        )


def start_logging(format: str | None, level: str | None) -> None:
    """Send the log to stderr. The arguments are the flags, which go before the environment."""
    format = _chosen("--log-format", format, "PODYARD_LOG_FORMAT", _FORMATS) or "text"
    level = _chosen("--log-level", level, "PODYARD_LOG_LEVEL", _LEVELS) or "info"
    number = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormat() if format == "json" else TextFormat())
    # Libraries' debugging lines may hold headers and passwords.
    logging.basicConfig(level=max(number, logging.INFO), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("alembic").setLevel(max(number, logging.WARNING))
    # It would add a traceback to the store's one line whenever it closes a dead connection.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    for name in _OWN_LOGGERS:
        logging.getLogger(name).setLevel(number)


def logs_json() -> bool:
    return any(isinstance(each.formatter, JsonFormat) for each in logging.getLogger().handlers)


def announce(text: str) -> None:
    """Print a line on stdout at any level. Collectors merge the streams, so it may be JSON."""
    if logs_json():
        text = JsonFormat().format(
            logging.LogRecord("podyard", logging.INFO, "", 0, text, (), None)
        )
    print(text, flush=True)


def _chosen(flag: str, given: str | None, variable: str, choices: tuple[str, ...]) -> str:
    """A flag's value or else its variable's, checked and in lower case. "" if there is none."""
    source, value = (variable, os.environ.get(variable, "")) if given is None else (flag, given)
    if value and value.lower() not in choices:
        raise UsageFailure(f"{source} is {value!r}; choose one of {', '.join(choices)}")
    return value.lower()
