"""kube-scheduler, kube-apiserver and etcd on loopback, with Node objects and no kubelets."""

import asyncio
import contextlib
import json
import secrets
import ssl
from collections.abc import AsyncIterator, Sequence

from benchmarks.driver import Driver, Send, SendAll
from benchmarks.http_client import Client
from benchmarks.peers import go_tuning, output_of, program
from benchmarks.servers import LOOPBACK, RunError, Servers, free_ports
from benchmarks.workloads import Manifest, Workload, name_of

PODS = "/api/v1/namespaces/default/pods"
BOUND = "fieldSelector=spec.nodeName!%3D"
PROTOBUF = "application/vnd.kubernetes.protobuf"
COLLECTIONS = {
    "Pod": PODS,
    "Node": "/api/v1/nodes",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
}


def _field(message: bytes, *path: int) -> bytes:
    """A nested, length-delimited protobuf field. Those before it have one-byte tags."""
    for number in path:
        at = 0
        while True:
            tag, value, shift = message[at], 0, 0
            while True:
                at += 1
                value |= (message[at] & 0x7F) << shift
                shift += 7
                if message[at] < 0x80:
                    break
            size = value if tag & 7 else 0  # an integer field has no bytes after its value
            at += 1 + size
            if tag >> 3 == number:
                message = message[at - size : at]
                break
    return message


class Kube(Driver):
    scheduler = "kube-scheduler"

    def __init__(self, servers: Servers, gogc: int) -> None:
        super().__init__(servers)
        self.go_env = {"GOGC": str(gogc)} | go_tuning()
        port, etcd_port, self.members_port = free_ports(3)
        token = secrets.token_hex(16)
        self.api, self.etcd = Client(port, token), Client(etcd_port)
        self.url = f"https://{LOOPBACK}:{port}"
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "peer",
            "contexts": [{"name": "peer", "context": {"cluster": "peer", "user": "peer"}}],
            "users": [{"name": "peer", "user": {"token": token}}],
            "clusters": [
                {
                    "name": "peer",
                    "cluster": {"server": self.url, "certificate-authority": "apiserver.crt"},
                }
            ],
        }
        scheduler = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {
                "kubeconfig": "kubeconfig.json",
                "contentType": PROTOBUF,
                "qps": 10000,
                "burst": 10000,
            },
        }
        for name, text in {
            "tokens.csv": f"{token},peer,peer,system:masters\n",
            "accounts.key": output_of("openssl", "genrsa", "2048"),
            "kubeconfig.json": json.dumps(kubeconfig),
            "scheduler.json": json.dumps(scheduler),
        }.items():
            (servers.directory / name).write_text(text)

    def settings(self) -> dict[str, str]:
        version = output_of(self.scheduler, "--version").split()[-1].removeprefix("v")
        return {"version": version} | self.go_env

    def _start(self, name: str, *args: str) -> None:
        self.servers.start(name, program(name), *args, env=self.go_env)

    async def start_api(self) -> None:
        clients, members = (f"http://{LOOPBACK}:{p}" for p in (self.etcd.port, self.members_port))
        self._start(
            "etcd",
            "--data-dir=etcd-data",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={members}",
            f"--initial-advertise-peer-urls={members}",
            f"--initial-cluster=default={members}",
        )
        await self.until_answers(lambda: self.etcd.get("/health"))
        self._start(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.api.port}",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=AlwaysAllow",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--max-requests-inflight=0",
            "--max-mutating-requests-inflight=0",
        )
        await self.until_answers(self._ready)

    async def _ready(self) -> None:
        if self.api.tls is None:
            certificate = self.servers.directory / "apiserver.crt"
            self.api.tls = ssl.create_default_context(cafile=certificate)
        await self.api.get("/readyz")
        await self.api.get("/api/v1/namespaces/default")

    def start_scheduler(self) -> None:
        self._start(self.scheduler, "--config=scheduler.json", "--secure-port=0")

    async def add_cluster(self, workload: Workload) -> None:
        await self.send_all(self.encode(workload.classes + workload.nodes))

    def encode(self, pods: list[Manifest]) -> list[bytes]:
        return [
            self.api.encode(f"{COLLECTIONS[m['kind']]}?fieldValidation=Ignore", m, PROTOBUF)
            for m in pods
        ]

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Send]:
        async with self.api.connect() as connection:
            yield connection.call

    async def finish(self, names: Sequence[str], send_all: SendAll) -> None:
        """One delete a pod: it frees the node with no kubelet's help."""
        paths = (f"{PODS}/{name}?gracePeriodSeconds=0" for name in names)
        await send_all([self.api.encode(path, None, PROTOBUF, "DELETE") for path in paths])

    async def watch(self, subscribed: asyncio.Event) -> None:
        since = json.loads(await self.api.get(f"{PODS}?limit=1"))["metadata"]["resourceVersion"]
        subscribed.set()
        while True:  # a busy API server drops watches; resume from the last version seen
            async for event in self._events(since):
                if (kind := _field(event, 1)) == b"ERROR":
                    raise RunError(repr(event))
                envelope = _field(event, 2, 1)[4:]  # object.raw without its magic prefix
                pod = _field(envelope, 2)
                metadata = _field(pod, 1)
                since = _field(metadata, 6).decode()
                if kind == b"ADDED":
                    self.observe(_field(metadata, 1).decode(), _field(pod, 2, 10).decode())

    async def _events(self, since: str) -> AsyncIterator[bytes]:
        path = f"{PODS}?watch=true&{BOUND}&resourceVersion={since}"
        async with self.api.connect() as connection:
            buffer = b""
            async for chunk in await connection.stream(self.api.encode(path, accept=PROTOBUF)):
                buffer += chunk
                while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                    yield buffer[4:end]
                    buffer = buffer[end:]

    async def placements(self) -> dict[str, str]:
        pods = json.loads(await self.api.get(f"{PODS}?{BOUND}"))["items"]
        return {name_of(pod): pod["spec"]["nodeName"] for pod in pods}
