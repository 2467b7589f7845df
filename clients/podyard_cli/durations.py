"""Durations as people write them."""

import re

from podyard_cli.terminal import UsageFailure

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")


def seconds(flag: str, text: str, least: float = 0) -> float:
    """The seconds in a duration such as "90", "90s" or "1h30m". `flag` names it in errors."""
    spelt = text + "s" if text.replace(".", "", 1).isdigit() else text
    if not spelt or _PART.sub("", spelt):
        raise UsageFailure(f"{flag} {text} is not a duration; write it like 30s, 1h30m or 7d")
    total = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelt))
    if total < least:
        raise UsageFailure(f"{flag} must be at least {least:g}s")
    return total


def time_limit(flag: str, text: str) -> float:
    """The seconds in a time limit: a duration, or "2:30:00" or "1-12:00:00" as sbatch takes."""
    if clock := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    return seconds(flag, text, least=1)


def duration_text(total: int) -> str:
    """Seconds as text such as "1h30m". Empty for 0."""
    text = ""
    for unit in "dhms":
        count, total = divmod(total, int(_UNITS[unit]))
        if count:
            text += f"{count}{unit}"
    return text
