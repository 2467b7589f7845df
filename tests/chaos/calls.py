"""Ways to call a server that may be away, and to read its streams."""

import grpc

from tests.support.processes import eventually


def patiently(call, *args, **fields):
    """The call's answer, once it is no longer UNAVAILABLE."""

    def answered():
        try:
            return [call(*args, **fields)]
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise
            return []

    return eventually(answered, timeout=60)[0]


def events(watch):
    return (event for response in watch for event in response.events)


def drain(stream):
    for _ in stream:
        pass


def names(objects):
    return [each.metadata.name for each in objects]
