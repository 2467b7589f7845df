"""Tokens being made, stored, shared between replicas and ended."""

import grpc
import pytest

from podyard import AlreadyExists, FailedPrecondition, InvalidArgument
from podyard.v1.token_service_pb2 import CreateTokenRequest, ListTokensRequest
from podyard.v1.token_service_pb2_grpc import TokenServiceStub
from podyard_storage.store import Store
from tests.service.holders import admin, holder, replicas, wire_to
from tests.support.builders import node, pod
from tests.support.postgres import PostgresServer
from tests.support.processes import eventually
from tests.support.wire import Wire, failure


def status(site, secret):
    """Of a watch, which needs no database."""
    stream = wire_to(site, secret).watch()
    try:
        next(stream)
    except grpc.RpcError as error:
        return error.code().name
    stream.cancel()
    return "OK"


@pytest.mark.parametrize(
    ("name", "role", "grants", "field"),
    [
        ("admin", "viewer", {}, "name"),
        ("server:1:2", "admin", {}, "name"),
        ("t", "unspecified", {}, "role"),
        ("t", "submitter", {}, "namespaces"),
        ("t", "submitter", {"namespaces": ["*"]}, "namespaces"),
        ("t", "viewer", {"namespaces": ["a"]}, "namespaces"),
        ("t", "agent", {}, "nodes"),
        ("t", "agent", {"nodes": ["*-gpu"]}, "nodes"),
        ("t", "admin", {"account": "root"}, "account"),
        ("t", "admin", {"account": "0"}, "account"),
    ],
)
def test_a_senseless_token_is_refused(shared_site, name, role, grants, field):
    with admin(shared_site) as client, pytest.raises(InvalidArgument, match=f"^token.{field}:"):
        client.create_token(name, role, **grants)


def test_a_retry_replaces_the_lost_secret_and_a_new_request_is_refused(shared_site, wire):
    stub = TokenServiceStub(wire.channel)
    request = CreateTokenRequest(token={"name": "again", "role": "ROLE_VIEWER"}, request_id="1")
    secrets = [stub.CreateToken(request, **wire.call).secret for _ in range(2)]
    assert [status(shared_site, each) for each in secrets] == ["UNAUTHENTICATED", "OK"]
    with admin(shared_site) as client, pytest.raises(AlreadyExists):
        client.create_token("again", "viewer")
    first = stub.ListTokens(ListTokensRequest(page_size=1), **wire.call)
    rest = stub.ListTokens(ListTokensRequest(page_token=first.next_page_token), **wire.call)
    assert [each.name.partition(":")[0] for each in (*first.tokens, *rest.tokens)] == [
        "again",
        "server",
    ]


def test_tokens_outlast_a_restart_and_only_their_hashes_are_stored(site):
    site.serve()
    kept, revoked = holder(site, "viewer"), holder(site, "viewer")
    with admin(site) as client:
        assert [client.revoke_token(revoked.name) for _ in range(2)] == [True, False]
        with pytest.raises(FailedPrecondition):
            client.revoke_token(client.list_tokens()[0].name)
    site.kill(site.server)
    stored = b"".join(path.read_bytes() for path in site.home.glob("podyard.db*"))
    assert kept.name.encode() in stored
    assert not any(each.encode() in stored for each in (kept.secret, revoked.secret, site.token))
    site.serve()
    assert [status(site, each.secret) for each in (kept, revoked)] == ["OK", "UNAUTHENTICATED"]


def test_a_revocation_ends_a_stream_whose_reader_has_stalled(shared_site, wire):
    viewer = holder(shared_site, "viewer")
    stream = viewer.watch()
    next(stream)
    large = [pod(f"p{number}") for number in range(60)]
    for each in large:
        each.metadata.annotations["filler"] = "x" * 500_000
    wire.submit(*large)
    with admin(shared_site) as client:
        client.revoke_token(viewer.name)
    assert "revoked" in failure("UNAUTHENTICATED", list, stream)
    assert "Traceback" not in shared_site.server.log.read_text()


def test_a_revocation_ends_the_streams_on_every_replica(tmp_path, postgres_url):
    with replicas(tmp_path, postgres_url) as sites:
        bystander = holder(sites[0], "viewer").watch()
        next(bystander)
        for revoker in sites:
            agent = holder(revoker, "agent", nodes=["*"])
            streams = []
            for number, site in enumerate(sites):
                wire = wire_to(site, agent.secret)
                streams += [wire.watch(), wire.subscribe(nodes=[node(f"n{number}")]).responses]
                next(streams[-2])
            with admin(revoker) as client:
                client.revoke_token(agent.name)
            for stream in streams:
                failure("UNAUTHENTICATED", list, stream)
            assert [status(site, agent.secret) for site in sites] == ["UNAUTHENTICATED"] * 2
        Wire(sites[0]).submit(pod("p"))
        assert next(each for each in bystander if each.events).events[0].pod.metadata.name == "p"
        assert not any("Traceback" in site.server.log.read_text() for site in sites)


def test_a_replicas_own_token_works_everywhere_until_it_is_replaced(tmp_path, postgres_url):
    with replicas(tmp_path, postgres_url) as (leader, follower):

        def everywhere(secret):
            return {status(site, secret) for site in (leader, follower)}

        first = follower.token
        assert everywhere(leader.token) == everywhere(first) == {"OK"}
        wire_to(follower, first).submit(pod("p"))
        assert Wire(leader).get("p").metadata.owner == "admin"

        (follower.home / "token").write_text("second")
        eventually(lambda: everywhere(first) == {"UNAUTHENTICATED"})
        assert everywhere("second") == {"OK"}

        follower.kill(follower.server)
        assert status(leader, "second") == "OK"
        (follower.home / "token").unlink()
        follower.address = "127.0.0.1:0"
        follower.serve("--db", postgres_url)
        eventually(lambda: everywhere("second") == {"UNAUTHENTICATED"})
        assert everywhere(follower.token) == everywhere(leader.token) == {"OK"}
        store = Store.open(postgres_url)
        assert len(store.tokens.all()) == 2
        store.close()


def test_known_tokens_work_without_the_database_and_no_secret_is_logged(site):
    postgres = PostgresServer(fsync=False)
    try:
        postgres.initialize()
        postgres.start()
        url = postgres.create_database().replace("podyard@", "podyard:hunter2@")
        site.serve("--db", f"{url}&sslpassword=hunter3")
        viewer = holder(site, "viewer")
        assert status(site, "mistyped-secret") == "UNAUTHENTICATED"
        postgres.stop()
        # It may be a new one, and an agent that is told otherwise gives up.
        assert status(site, "mistyped-secret") == "UNAVAILABLE"
        assert status(site, viewer.secret) == "OK"
        said = failure("UNAVAILABLE", Wire(site).submit, pod("p"))
        refused = site.run("serve", "--listen", "127.0.0.1:0", "--db", url)
        assert refused.returncode == 1
        postgres.start()
        eventually(lambda: status(site, "mistyped-secret") == "UNAUTHENTICATED")
        site.server.terminate()
        assert site.server.wait(30) == 0
    finally:
        postgres.close()
    log = site.server.log.read_text()
    assert f"created the token {viewer.name}" in log
    for secret in ("hunter", "mistyped", viewer.secret, site.token):
        assert secret not in log + said + refused.stdout + refused.stderr
