"""A planned outage of a node."""

import math
from typing import NamedTuple

from podyard.v1 import node_pb2
from podyard_service.engine.model.status_reason import utc_text

MAX_OUTAGES = 16  # of one node


class Outage(NamedTuple):
    """The time from `start` up to, but not including, `end`, in which a node is to run nothing."""

    start: float  # -math.inf if it was under way from the first
    end: float  # math.inf if it lasts until it is cleared
    reason: str

    @classmethod
    def of(cls, message: node_pb2.Outage) -> "Outage":
        start, end = -math.inf, math.inf
        if message.HasField("start_time"):
            start = message.start_time.ToMicroseconds() / 1e6
        if message.HasField("end_time"):
            end = message.end_time.ToMicroseconds() / 1e6
        return cls(start, end, message.reason)

    def overlaps(self, start: float, end: float) -> bool:
        return self.start < end and start < self.end

    def __str__(self) -> str:
        text = "a planned outage"
        if math.isfinite(self.start):
            text += f" from {utc_text(self.start)}"
        if math.isfinite(self.end):
            text += f" until {utc_text(self.end)}"
        return f"{text}: {self.reason}" if self.reason else text
