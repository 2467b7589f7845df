"""Decisions of kube-scheduler 1.34.3 under random `plugins` and `pluginConfig`."""

import gzip
import json
from pathlib import Path

import pytest

from podyard_service import explain_offline
from tests.conformance.test_corpus import INTERNALS, without_zeros


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_configuration_decides_as_it_does_in_kube_scheduler():
    with gzip.open(Path(__file__).with_name("merging.jsonl.gz"), "rt") as lines:
        cases = [json.loads(line) for line in lines]
    assert len(cases) == 222
    for case in cases:
        want = case["expect"]
        want["scores"] = without_zeros(want.get("scores"))
        want["message"] = want["message"] and INTERNALS.sub("", want["message"])
        found = explain_offline(case["objects"], case["pod"], case["config"])
        got = {field: getattr(found, field) for field in want}
        assert got | {"scores": without_zeros(found.scores)} == want, case["id"]
