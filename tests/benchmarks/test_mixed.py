import pytest

from benchmarks import workloads
from benchmarks.manifests import name_of
from benchmarks.servers import RunError


def test_a_seed_gives_one_workload():
    first, again, other = (workloads.build("mixed", 100, 100, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_only_live_pods_exit():
    live, exits = set(), 0
    for wave in workloads.build("mixed", 200, 200).waves:
        live |= set(map(name_of, wave.pods))
        assert set(wave.exits) <= live
        live -= set(wave.exits)
        exits += len(wave.exits)
    assert 0 < exits == 200 - len(live)


def test_a_cluster_that_the_pods_could_fill_is_refused():
    with pytest.raises(RunError, match="more nodes"):
        workloads.build("mixed", nodes=5, pods=500)
