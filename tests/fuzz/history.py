"""Plays one random history on a state machine. Its seed is all that it takes to play it again."""

import tempfile
import traceback
from collections import Counter
from random import Random
from types import MappingProxyType

import pytest

from podyard_storage.store import Store
from tests.fuzz.transcript import RecordingWorld


def rule(method):
    """Marks a method as something that may happen next. It gets a seeded RNG."""
    method.role = "rule"
    return method


def invariant(method):
    """Marks a method as a check that runs after each rule."""
    method.role = "invariant"
    return method


class HistoryFailed(AssertionError):
    """The message is the history's transcript, and then the failure."""


class History:
    """A state machine over a World with a real database. A subclass has the rules."""

    name = ""  # by which `python -m tests.fuzz` knows it
    length = 0  # in rules
    settings = MappingProxyType({})  # of the engine

    def __init__(self, world):
        self.world = world
        self.seen = Counter()  # what has happened, so that a test can tell that enough has

    def start(self, rng):
        """Build the first state."""

    def watch_decisions(self, patch):
        """Patch checks into the engine, with a pytest.MonkeyPatch."""

    @classmethod
    def play(cls, seed):
        """Returns what the history has seen. Raises HistoryFailed."""
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            store = Store.open(f"{folder}/podyard.db")
            history = cls(RecordingWorld(store=store, seed=seed, **cls.settings))
            history.watch_decisions(patch)
            try:
                history._run(Random(seed))
            except Exception:
                history.world.write_down(history.world.engine.take_changes())  # of a step cut short
                again = f"make fuzz ARGS='--machine {cls.name} --seed {seed} --histories 1'"
                lines = *history.world.transcript, "", traceback.format_exc(), f"Again: {again}"
                raise HistoryFailed("\n".join(lines)) from None
            finally:
                store.close()
        return history.seen

    def _run(self, rng):
        rules, invariants = self._methods("rule"), self._methods("invariant")
        # Histories that leave some rules out reach states that the others undo too soon.
        weights = [rng.choice([0.01, 1, 1, 3]) for _ in rules]
        for step in (self.start, *rng.choices(rules, weights, k=self.length)):
            self.world.transcript.append(f"# {step.__name__}")
            step(Random(rng.random()))
            for check in invariants:
                check()

    def _methods(self, role):
        kind = type(self)
        names = [name for name in dir(kind) if getattr(getattr(kind, name), "role", "") == role]
        return [getattr(self, name) for name in names]
