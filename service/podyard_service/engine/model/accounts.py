"""The accounts to which pods' use of resources is billed."""

from typing import NamedTuple

DAY = 86400

Seconds = dict[str, float]  # resource-seconds, by resource


class Account(NamedTuple):
    """One owner's use of one queue on one day."""

    day: int  # since the Unix epoch
    queue: str
    owner: str
