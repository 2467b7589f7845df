"""How many pods wait and how the nodes fare, as of the last commit."""

import logging
from collections.abc import Iterable

from podyard_service.engine.core import Engine
from podyard_service.engine.model.node import Node

_UNREACHABLE = "unreachable"
_CORDONED = "cordoned"
_UNHEALTHY = "unhealthy"
_READY = "ready"
_STATES = (_UNREACHABLE, _CORDONED, _UNHEALTHY, _READY)
_LOGGED_NODES = 50  # of one commit

_log = logging.getLogger(__name__)


class Gauges:
    """The counts of waiting pods and of nodes, as of the last commit.

    The engine itself is ahead of the database during a step, so a scrape must not read it.

    Invariants:
    - `nodes` counts each node of `_states` once, under the state recorded there.
    """

    def __init__(self, engine: Engine) -> None:
        self.pods: dict[str, int] = {}  # by sub-queue
        self.nodes = dict.fromkeys(_STATES, 0)
        self._engine = engine
        self._states: dict[Node, str] = {}
        self.update(engine.queries.nodes().values())

    def update(self, changed: Iterable[Node]) -> None:
        """Count again, and log the nodes that are lost or back.

        Call this while the engine equals the database.
        """
        self.pods = {
            queue.value: n for queue, n in self._engine.queries.sub_queue_lengths().items()
        }
        lost = []
        back = []
        for node in changed:
            if before := self._states.pop(node, None):
                self.nodes[before] -= 1
            if node.removed:
                continue
            self._states[node] = state = _state(node)
            self.nodes[state] += 1
            if state == _UNREACHABLE and before not in (None, _UNREACHABLE):
                lost.append(node)
            elif before == _UNREACHABLE and state != _UNREACHABLE:
                back.append(node)
        if lost or back:
            _log_nodes(logging.WARNING, lost, "unreachable")
            _log_nodes(logging.INFO, back, "back")


def _state(node: Node) -> str:
    if node.silent_since is not None:
        return _UNREACHABLE
    if node.message.spec.unschedulable:
        return _CORDONED
    return _UNHEALTHY if node.condition_taints else _READY


def _log_nodes(level: int, nodes: list[Node], state: str) -> None:
    for node in nodes[:_LOGGED_NODES]:
        text = "node %s is %s, with %d pod(s)"
        _log.log(level, text, node.name, state, len(node.pods), extra={"node": node.name})
    if len(nodes) > _LOGGED_NODES:
        _log.log(level, "%d more node(s) are %s", len(nodes) - _LOGGED_NODES, state)
