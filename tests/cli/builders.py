"""Pods and nodes that keep apart the tests that share a server."""

import json

import podyard


def manifest(name, **spec):
    """A pod that takes room on no other test's node."""
    spec["nodeName"] = "nowhere"
    pod = {"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [{}], **spec}}
    return json.dumps(pod) + "\n"


def submit(shell, name, **options):
    """A pod that can go only to the test's own node."""
    selector = {"test": shell.namespace}
    pod = podyard.pod(name, namespace=shell.namespace, node_selector=selector, **options)
    return shell.client.submit([pod]).pods[0]


def add_node(shell):
    labels = {"test": shell.namespace}
    shell.client.register_nodes([podyard.node(shell.namespace, cpu=4, memory="8Gi", labels=labels)])
    return shell.namespace


def bound(shell, name, **options):
    ref = submit(shell, name, **options)
    shell.client.wait(ref, until=lambda pod: pod.status.node_name, timeout=30)
    return ref
