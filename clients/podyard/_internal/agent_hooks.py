"""What the node agent needs of the SDK beyond the public `podyard.agent`.

The node agent's supervisors outlive it and enforce leases by themselves. These hooks let it leave
an expiring lease to a supervisor, and tell an operator which supervisors to stop.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from podyard.agent import Attempt

LEASE_EXPIRED_MESSAGE = "it is at-most-once, and was stopped because its node's lease ran out"


def is_lease_expiring(attempt: "Attempt") -> bool:
    """Whether the SDK is stopping an at-most-once attempt because its lease was not renewed."""
    return attempt._lease_expiring


class HasResetInstructions(ABC):
    """A mixin for an Agent that can tell an operator exactly how to reset it."""

    @abstractmethod
    async def reset_instructions(self) -> str:
        """The steps that stop the agent's pods and make it a new instance.

        The text ends the error that is logged when the server lacks history that the agent has
        seen. It follows the words "to give the pods up,".
        """
