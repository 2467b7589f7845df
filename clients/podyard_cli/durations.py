"""Durations as people write them."""

import re

from podyard_cli.terminal import UsageFailure

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")


def seconds(flag: str, text: str, least: float = 0) -> float:
    """Takes "90", "90s" or "1h30m"."""
    spelt = text + "s" if text.replace(".", "", 1).isdigit() else text
    if not spelt or _PART.sub("", spelt):
        raise UsageFailure(f"{flag} {text} is not a duration; write it like 30s, 1h30m or 7d")
    total = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelt))
    if total < least:
        raise UsageFailure(f"{flag} must be at least {least:g}s")
    return total


def time_limit(flag: str, text: str) -> float:
    """Also takes "2:30:00" and "1-12:00:00", as sbatch does."""
    if clock := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    return seconds(flag, text, least=1)


def duration_text(total: int) -> str:
    """As in "1h30m". Empty for 0."""
    text = ""
    for unit in "dhms":
        count, total = divmod(total, int(_UNITS[unit]))
        if count:
            text += f"{count}{unit}"
    return text
