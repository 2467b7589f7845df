"""The profiles that a simulation compares."""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from podyard_service.config import load_profiles
from podyard_service.engine.core import Engine
from podyard_service.engine.model.shape import DEFAULT_PROFILE
from podyard_service.engine.settings import EngineSettings
from podyard_service.simulator.errors import SimulationError


class Variant(NamedTuple):
    """One profile to simulate: its label in the results, its name, and the file that defines it."""

    label: str
    profile: str
    config: Path | None = None

    def engine(self, seed: int, settings: EngineSettings | None = None) -> Engine:
        """A new engine with new plugins, so that no run learns from another."""
        return Engine(load_profiles(self.config, lambda _: None), Random(seed), settings)


def variants(
    names: Sequence[str], configs: Sequence[Path], warn: Callable[[str], object]
) -> list[Variant]:
    """The profiles that the command line asks to compare. Raises ConfigError and SimulationError.

    A name selects that profile in every file that defines it, and the built-in one. With no name,
    all that the files define take part.
    """
    known = [Variant(name, name) for name in load_profiles(None, warn)]
    with_extenders = []
    for path in dict.fromkeys(configs):
        for name, profile in load_profiles(path, warn).items():
            if not profile.built_in:
                known.append(Variant(f"{path}:{name}", name, path))
                if profile.extenders:
                    with_extenders.append(known[-1])
    chosen = []
    for name in names:
        if not (found := [each for each in known if name in (each.profile, each.label)]):
            labels = ", ".join(each.label for each in known)
            raise SimulationError(f"no profile is named {name!r}; there are {labels}")
        chosen += found
    # A file none of whose profiles is named takes part whole.
    unnamed = set(configs) - {each.config for each in chosen}
    chosen += [each for each in known if each.config in unnamed]
    for each in chosen:
        if each in with_extenders:
            raise SimulationError(f"{each.label} has extenders, which a simulation does not call")
    return list(dict.fromkeys(chosen)) or [Variant(DEFAULT_PROFILE, DEFAULT_PROFILE)]
