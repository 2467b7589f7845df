"""Decisions of kube-scheduler 1.34.3 under random `plugins` and `pluginConfig`."""

from pathlib import Path

import pytest

from tests.conformance.recordings import lines, replayed

CASES = Path(__file__).with_name("merging.jsonl.gz")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_configuration_decides_as_it_does_in_kube_scheduler():
    assert len(lines(CASES)) == 222
    for case, got, want in replayed(CASES):
        assert got == want, case
