import subprocess

import pytest

from podyard import Client, Unavailable, pod
from podyard_cli.serving.daemon import exposure
from tests.service.holders import replicas


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A CA that has signed `server`, for localhost only, and `client`; and a `stranger`."""
    folder = tmp_path_factory.mktemp("pki")

    def make(name, *extra):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", *key, *files, *extra]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca")
    make("server", *signed, "-addext", "subjectAltName=DNS:localhost")
    make("replica", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", *signed)
    make("stranger", "-addext", "subjectAltName=IP:127.0.0.1")
    return folder


def serving(pki, name):
    return "--tls-cert", pki / f"{name}.crt", "--tls-key", pki / f"{name}.key"


def shown(pki, name):
    return {"cert_file": pki / f"{name}.crt", "key_file": pki / f"{name}.key"}


@pytest.mark.parametrize(
    ("name", "ca", "host"), [("stranger", "stranger", "127.0.0.1"), ("server", "ca", "localhost")]
)
def test_a_server_with_tls_runs_its_own_agent(site, pki, name, ca, host):
    site.serve(
        "--agent", *serving(pki, name), *(["--tls-ca", pki / "ca.crt"] if ca == "ca" else [])
    )
    address = site.address.replace("127.0.0.1", host)
    env = {"PODYARD_CA_FILE": str(pki / f"{ca}.crt"), "PODYARD_SERVER": address}
    assert site.run("run", "--wait", "--", "echo", "hi", env=env).stdout == "hi\n"
    assert site.run("get", "pods").returncode == 1


def test_mutual_tls_holds_for_clients_and_between_replicas(tmp_path, postgres_url, pki):
    flags = *serving(pki, "replica"), "--tls-client-ca", pki / "ca.crt"
    with replicas(tmp_path, postgres_url, *flags) as (_, follower):
        options = {"token": follower.token, "ca_file": pki / "ca.crt"}
        with Client(follower.address, **options, **shown(pki, "client")) as client:
            client.submit([pod("forwarded")])
            assert client.get_pod("forwarded").metadata.owner == "admin"
        for identity in ({}, shown(pki, "stranger")):
            client = Client(follower.address, timeout=0.5, **options, **identity)
            with client, pytest.raises(Unavailable):
                client.get_pod("forwarded")


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--tls-cert server.crt", "both"),
        ("--tls-client-ca ca.crt", "both"),
        ("--tls-cert server.crt --tls-key missing", "cannot read missing"),
        ("--tls-cert server.crt --tls-key client.key", "not a PEM certificate and its key"),
        ("--tls-cert server.crt --tls-key server.key --tls-client-ca ca.key", "no PEM"),
        ("--listen 0.0.0.0:0", "--allow-plaintext"),
    ],
)
def test_a_server_that_would_not_be_safe_says_why_and_does_not_start(site, pki, flags, problem):
    site.folder = pki
    result = site.run("serve", "--listen", "127.0.0.1:0", *flags.split())
    assert result.returncode != 0
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert problem in result.stderr
    assert not (site.home / "podyard.db").exists()


def test_tls_needs_no_warning():
    assert exposure("head.example:1", insecure=False, tls=True) is None
