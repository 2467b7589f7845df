"""Submits a job's pod once, however long the server is away."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import podyard

if TYPE_CHECKING:
    from podyard.v1.pod_pb2 import Pod

_PAUSE = 0.25


def submit_once(client: "podyard.Client", pod: "Pod", warn: Callable[[str], object]) -> None:
    """Submit a pod exactly once, and wait for as long as the server is away.

    A call with no answer may have stored the pod, so giving up could leave it running unseen.

    The pod's name must be random: it is what tells that an earlier try arrived, as a request id is
    forgotten in a long outage.
    """
    in_doubt = False
    while True:
        try:
            client.submit([pod])
            return
        except podyard.AlreadyExists:
            if in_doubt:
                return
            raise
        except podyard.Unavailable as error:
            if not in_doubt:
                warn(f"Podyard: {error}. Waiting for it to return.")
            in_doubt = True
            time.sleep(_PAUSE)
