"""Each release's stored database must give a client of its time the answers that it gave then."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from podyard_storage.maintenance import restore
from tests.support.processes import eventually
from tools.baseline.api import Api
from tools.baseline.cluster import Cluster, node, pod
from tools.baseline.stage import Stage

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("fixtures/*/answers.json"))
YEAR = 365 * 24 * 3600


def test_there_is_a_stored_database():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_stored_database_opens_whole(release, database_url, tmp_path):
    record = json.loads((release / "answers.json").read_text())
    if database_url.startswith("sqlite"):
        shutil.copy(release / "backup.db", database_url.removeprefix("sqlite:///"))
    else:
        restore(release / "backup.db", database_url)
    stage = Stage(tmp_path, database_url, record["time"])
    with stage.serving() as server, closing(Api(release / "contract.binpb", *server)) as api:
        for call in record["calls"]:
            assert api.answer(call) == call["answer"], (call["method"], call["request"])

        # Every stored deadline passes, and the server goes on.
        stage.wait(YEAR)
        cluster = Cluster(stage, api, [])
        cluster.register(node("a-year-later"))
        cluster.run(pod("a-year-later", "a-year-later"))
        eventually(lambda: "pods" not in api.call("ListPods", {"phases": ["Succeeded"]}))
    assert "Traceback" not in (tmp_path / "server.log").read_text()
