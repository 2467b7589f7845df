"""What `JobAdmission` remembers must never change its answers."""

import pytest

from podyard_service.admission import jobs as admission
from podyard_service.admission.jobs import JobAdmission
from podyard_service.engine.errors import Invalid
from tests.support.builders import job, pod


def test_jobs_that_differ_only_in_name_share_a_message_and_the_request_is_kept():
    given = [job("a"), job("b"), job("c", retries=1)]
    a, b, c = JobAdmission().admit(given, "ann")
    assert (a.name, b.name, a.namespace) == ("a", "b", "default")
    assert a.message is b.message is not c.message
    assert a.templates[0] is c.templates[0]
    assert given == [job("a"), job("b"), job("c", retries=1)]


def test_a_known_job_gets_its_own_owner_and_namespace():
    admit = JobAdmission().admit
    elsewhere = job("a")
    elsewhere.metadata.namespace = "lab"
    found = [*admit([job("a")], "ann"), *admit([job("a"), elsewhere], "bob", "physics")]
    tasks = [each.message.spec.tasks[0].template.metadata for each in found]
    assert [(each.owner, each.account, each.namespace) for each in tasks] == [
        ("ann", "", "default"),
        ("bob", "physics", "default"),
        ("bob", "physics", "lab"),
    ]


@pytest.mark.parametrize("name", ["", "Not a name", "x" * 201, "a"])
def test_a_known_job_has_its_name_checked(name):
    with pytest.raises(Invalid, match=r"jobs\[1\].metadata.name"):
        list(JobAdmission().admit([job("a"), job(name)], "ann"))


def test_a_refused_job_is_refused_again():
    admit = JobAdmission().admit
    for _ in range(2):
        with pytest.raises(Invalid, match="retries"):
            list(admit([job("a", retries=-1)], "ann"))


def test_a_full_cache_is_emptied(monkeypatch):
    monkeypatch.setattr(admission, "_MAX_CACHED_BYTES", 3000)
    given = [job(f"j{index}", 1, pod("", cpus)) for index, cpus in enumerate([1, 2, 3, 4, 1])]
    first, *_, last = JobAdmission().admit(given, "ann")
    assert first.message == last.message and first.message is not last.message
