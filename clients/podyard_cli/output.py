"""Copies an attempt's output to stdout."""

import sys

from podyard import AsyncClient
from podyard.v1.pod_service_pb2 import PodRef
from podyard_cli.terminal import note


async def copy_output(client: AsyncClient, pod: PodRef, attempt: int, follow: bool) -> None:
    expected = 0
    async with client.logs(pod, attempt=attempt, follow=follow) as pieces:
        async for piece in pieces:
            if piece.offset > expected:
                note(f"podyard: the node no longer has {piece.offset - expected} bytes of output")
            expected = piece.offset + len(piece.data)
            sys.stdout.buffer.write(piece.data)
            sys.stdout.buffer.flush()
