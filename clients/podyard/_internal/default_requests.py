"""How a queue's default requests are written into a pod.

The server does so at admission. `podyard apply` does the same to a manifest's pod before it
compares that with the server's, and reads from an annotation which defaults the server used.
"""

from collections.abc import Mapping

from podyard.v1.pod_pb2 import Pod

ANNOTATION = "podyard/default-requests"  # such as "cpu=1,memory=2Gi"


def add_default_requests(pod: Pod, defaults: Mapping[str, str]) -> bool:
    """Give each container the defaults for which it states neither a request nor a limit.

    Returns whether any was used. Those that were are noted in the annotation.
    """
    used = set()
    for container in (*pod.spec.containers, *pod.spec.init_containers):
        resources = container.resources
        for name, quantity in defaults.items():
            if name not in resources.requests and name not in resources.limits:
                resources.requests[name] = quantity
                used.add(name)
    if used:
        pairs = (f"{name}={defaults[name]}" for name in sorted(used))
        pod.metadata.annotations[ANNOTATION] = ",".join(pairs)
    return bool(used)


def defaults_given_to(pod: Pod) -> dict[str, str]:
    """The defaults that the annotation of an admitted pod names.

    Anyone can write an annotation, so only those that some container really requests count.
    """
    noted = pod.metadata.annotations.get(ANNOTATION, "").split(",")
    return {
        name: quantity
        for container in (*pod.spec.containers, *pod.spec.init_containers)
        for name, quantity in container.resources.requests.items()
        if f"{name}={quantity}" in noted
    }
