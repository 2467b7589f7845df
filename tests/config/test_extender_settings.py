"""The `extenders` of both kinds of file, as records. None is called."""

from base64 import b64encode

import pytest

from podyard_service.engine.model.extenders import Extender, Tls
from tests.config.documents import HEAD, configuration, policy, profile, refusal, warnings_of
from tests.support.builders import GPU, node, pod
from tests.support.world import World

URL = "https://127.0.0.1:8888/x"
UNCHECKED = [{"name": GPU, "ignoredByScheduler": True}]


def extenders(*stated):
    return {"extenders": [{"urlPrefix": URL} | each for each in stated]}


def test_every_field_is_read_and_all_of_the_file_s_profiles_get_it():
    stated = {
        "urlPrefix": f"{URL}/",
        "filterVerb": "f",
        "prioritizeVerb": "p",
        "preemptVerb": "e",
        "bindVerb": "",
        "weight": 3,
        "enableHTTPS": True,
        "tlsConfig": {"serverName": "x", "caData": b64encode(b"PEM").decode()},
        "httpTimeout": "1m0.5s",
        "nodeCacheCapable": True,
        "ignorable": True,
        "managedResources": [{"name": GPU}],
    }
    config = HEAD | extenders(stated) | {"profiles": [{"schedulerName": name} for name in "ab"]}
    tls = Tls(server_name="x", ca_data=b"PEM")
    expected = Extender(URL, "f", "p", "e", 3, False, True, True, frozenset([GPU]), 60.5, tls)
    assert profile(config, "a").extenders == profile(config, "b").extenders == (expected,)
    assert profile(config, "binpack").extenders == ()


def test_a_policy_has_its_own_spelling_and_nanoseconds():
    stated = {"enableHttps": True, "httpTimeout": 250_000_000, "tlsConfig": {"CAFile": "ca.pem"}}
    expected = Extender(URL, legacy=True, timeout=0.25, tls=Tls(ca_file="ca.pem"))
    assert profile(policy(**extenders(stated))).extenders == (expected,)


@pytest.mark.parametrize(("text", "seconds"), [(None, 5), ("0s", 5), ("500ms", 0.5), ("1h", 3600)])
def test_a_timeout_is_a_duration_and_5_seconds_by_default(text, seconds):
    assert profile(HEAD | extenders({"httpTimeout": text})).extenders[0].timeout == seconds


@pytest.mark.parametrize("head", [HEAD, policy(), policy(["PodFitsResources"])])
def test_a_resource_that_is_ignored_by_the_scheduler_need_not_fit(head):
    world = World(config=head | extenders({"managedResources": UNCHECKED}))
    world.add(node("a"))
    world.submit(pod("p", gpu=1))
    assert world.explain("p").feasible_nodes == 1


def test_the_list_that_extenders_replace_is_named():
    config = configuration(NodeResourcesFit={"ignoredResources": ["example.com/x"]})
    (line,) = warnings_of(config | extenders({"managedResources": UNCHECKED}))
    assert "ignoredResources[0]" in line


@pytest.mark.parametrize("head", [HEAD, policy()], ids=["configuration", "policy"])
@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"bindVerb": "bind"}, "only Podyard's own commit binds"),
        ({"BindVerb": "bind"}, "extenders[0].BindVerb: only Podyard's own"),
        ({"filterVerbs": "f"}, "did you mean filterVerb?"),
        ({"filterVerb": "a b"}, "expected the end of a URL"),
        ({"prioritizeVerb": "p"}, "weight: is missing"),
        ({"prioritizeVerb": "p", "weight": 0}, "out of range"),
        ({"urlPrefix": None}, "urlPrefix: is missing"),
        ({"urlPrefix": "127.0.0.1:8888"}, "expected a URL"),
        ({"urlPrefix": "http://127.0.0.1:port"}, "expected a URL"),
        ({"urlPrefix": "http://127.0.0.1", "enableHTTPS": True}, "without TLS"),
        ({"enableHTTPS": True, "enableHttps": False}, "repeats enableHTTPS"),
        ({"httpTimeout": "-1s"}, "such as 30s"),
        ({"managedResources": [{"name": "cpu"}]}, "no extended resource"),
        ({"managedResources": UNCHECKED * 2}, "already managed"),
        ({"tlsConfig": {"certFile": "cert.pem"}}, "go together"),
        ({"tlsConfig": {"insecure": True, "caFile": "ca.pem"}}, "contradicts"),
        ({"tlsConfig": {"caData": "-----BEGIN"}}, "in base64"),
    ],
)
def test_a_wrong_extender_is_refused(head, stated, expected):
    assert expected in refusal(head | extenders(stated))


def test_a_bare_number_is_no_duration():
    assert "such as 30s" in refusal(HEAD | extenders({"httpTimeout": 30}))
