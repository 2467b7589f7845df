"""One Nomad server on loopback, with nodes registered over RPC and no client agent.

Never enable the client or `-dev` here: a client's fingerprinters probe cloud metadata addresses.
GOGC keeps its default, since a higher one doubles Nomad's memory and gains it no speed.
"""

import asyncio
import contextlib
import itertools
import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgpack

from benchmarks.driver import CONNECTIONS, Driver, Send
from benchmarks.http_client import Client
from benchmarks.manifests import Manifest, Workload, name_of, size_of
from benchmarks.peers import go_tuning, output_of, program
from benchmarks.servers import LOOPBACK, RunError, Servers, free_ports

ALLOCATION_NAME = re.compile(rb'"Name":"([\w-]+\.pods\[\d+\])"')

JOB_SIZE = 1000
PREEMPTING_JOB_SIZE = 10  # in jobs of 1,000, no preemptor is bound for minutes

# The agent polls its Consul address even with auto-join off, hence a socket path that is unused.
CONFIG = """
data_dir             = "{directory}/data"
name                 = "peer"
log_level            = "WARN"
bind_addr            = "{host}"
disable_update_check = true
ports     {{ http = {http}, rpc = {rpc}, serf = {serf} }}
advertise {{ http = "{host}", rpc = "{host}", serf = "{host}" }}
limits    {{ http_max_conns_per_client = 0, rpc_max_conns_per_client = 0 }}
acl       {{ enabled = true }}
client    {{ enabled = false }}
ui        {{ enabled = false }}
vault     {{ enabled = false, address = "unix://{directory}/no-vault" }}
consul {{
  address          = "unix://{directory}/no-consul"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
server {{
  enabled                = true
  bootstrap_expect       = 1
  heartbeat_grace        = "24h"
  failover_heartbeat_ttl = "24h"
  event_buffer_size      = 10000
  client_introduction {{ enforcement = "none" }}
  default_scheduler_config {{
    preemption_config {{ batch_scheduler_enabled = true }}
  }}
}}
"""


def _node(manifest: Manifest) -> Manifest:
    millicores, mib = size_of(manifest)  # one millicore stands for one MHz
    cores = [{"ID": i, "Grade": True, "BaseSpeed": 1000} for i in range(millicores // 1000)]
    return {
        "ID": str(uuid.uuid5(uuid.NAMESPACE_OID, name_of(manifest))),
        "SecretID": str(uuid.uuid4()),
        "Name": name_of(manifest),
        "Datacenter": "dc1",
        "Status": "ready",
        "Attributes": {"kernel.name": "linux", "nomad.version": "1.11.3"},
        "Drivers": {"exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Processors": {"Topology": {"Nodes": [0], "Distances": [[10]], "Cores": cores}},
            "Memory": {"MemoryMB": mib},
            "Disk": {"DiskMB": 1 << 20},
            "Networks": [{"Mode": "host"}],
        },
    }


def _job(pods: list[Manifest]) -> Manifest:
    spec = pods[0]["spec"]
    millicores, mib = size_of(pods[0])
    task = {
        "Name": "main",
        "Driver": "exec",
        "Config": {"command": "pause"},
        "Resources": {"CPU": millicores, "MemoryMB": mib},
    }
    return {
        "ID": name_of(pods[0]),
        "Type": "batch",
        "Priority": spec.get("priority", 50),
        "Constraints": [{"Operand": "distinct_hosts"}] if "affinity" in spec else [],
        "TaskGroups": [{"Name": "pods", "Count": len(pods), "Tasks": [task]}],
    }


async def _unpacked(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    """Strings stay bytes, since Nomad sends binary data as strings too."""
    unpacker = msgpack.Unpacker(raw=True, strict_map_key=False)
    while data := await reader.read(2**16):
        unpacker.feed(data)
        for value in unpacker:
            yield value
    raise RunError("Nomad closed its RPC connection")


class Nomad(Driver):
    scheduler = "nomad"

    def __init__(self, servers: Servers) -> None:
        super().__init__(servers)
        http, rpc, serf = free_ports(3)
        self._token = str(uuid.uuid4())
        self._bootstrapped = False
        self.api, self.rpc = Client(http, self._token), Client(rpc)
        self._anonymous = Client(http)
        self._job_size = JOB_SIZE
        self._pod_names: dict[str, str] = {}  # by allocation name
        ports = {"http": http, "rpc": rpc, "serf": serf}
        config = CONFIG.format(directory=servers.directory, host=LOOPBACK, **ports)
        (servers.directory / "server.hcl").write_text(config)

    def settings(self) -> dict[str, str]:
        return {"version": output_of("nomad", "version").split()[1].removeprefix("v")} | go_tuning()

    async def start_api(self) -> None:
        self.servers.start(
            "nomad", program("nomad"), "agent", "-config=server.hcl", env=go_tuning()
        )
        await self.until_answers(self._has_leader)
        if not self._bootstrapped:
            await self.until_answers(self._bootstrap)
        await self.until_answers(self._has_key)

    async def _has_leader(self) -> None:
        """Any other request is held until there is one, and sleeps between its own checks."""
        if not json.loads(await self._anonymous.get("/v1/status/leader?stale")):
            raise RunError("no leader yet")

    async def _bootstrap(self) -> None:
        async with self._anonymous.connect() as connection:
            secret = {"BootstrapSecret": self._token}
            await connection.call(self._anonymous.encode("/v1/acl/bootstrap", secret))
        self._bootstrapped = True

    async def _has_key(self) -> None:
        if not json.loads(await self.api.get("/v1/operator/keyring/keys?stale")):
            raise RunError("no signing key yet")

    def start_scheduler(self) -> None:
        """The server is the scheduler."""

    async def add_cluster(self, workload: Workload) -> None:
        self._job_size = PREEMPTING_JOB_SIZE if workload.classes else JOB_SIZE
        pending = map(_node, workload.nodes)
        await asyncio.gather(*(self._register(pending) for _ in range(CONNECTIONS)))

    async def _register(self, nodes: Iterator[Manifest]) -> None:
        async with self.rpc.connect() as connection:
            connection.writer.write(b"\x01")  # plain RPC, not multiplexed
            replies = _unpacked(connection.reader)
            for sequence, node in enumerate(nodes):
                header = {"ServiceMethod": "Node.Register", "Seq": sequence}
                body = {"Node": node, "Region": "global"}
                connection.writer.write(msgpack.packb(header) + msgpack.packb(body))
                outcome, _ = [await anext(replies) for _ in range(2)]
                if error := outcome[b"Error"]:
                    raise RunError(f"Node.Register: {error.decode()}")

    def encode(self, pods: list[Manifest]) -> list[bytes]:
        """Each run of identical pods becomes batch jobs."""
        requests = []
        for spec, run in itertools.groupby(pods, key=lambda pod: pod["spec"]):
            same = list(run)
            size = len(same) if "affinity" in spec else self._job_size  # distinct_hosts is per job
            for members in (same[at : at + size] for at in range(0, len(same), size)):
                job = _job(members)
                for index, pod in enumerate(members):
                    self._pod_names[f"{job['ID']}.pods[{index}]"] = name_of(pod)
                requests.append(self.api.encode("/v1/jobs", {"Job": job}))
        return requests

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Send]:
        async with self.api.connect() as connection:
            yield connection.call

    async def watch(self, subscribed: asyncio.Event) -> None:
        path = f"/v1/event/stream?topic=Allocation&index={1 << 60}"  # from the newest event on
        async with self.api.connect() as connection:
            chunks = await connection.stream(self.api.encode(path))
            subscribed.set()
            rest = b""
            async for chunk in chunks:
                text = rest + chunk
                for name in ALLOCATION_NAME.findall(text):
                    self.observe(self._pod_names[name.decode()])
                rest = text[-100:]  # a name may straddle chunks; observing it twice is harmless

    async def placements(self) -> dict[str, str]:
        allocations = json.loads(await self.api.get("/v1/allocations?task_states=false"))
        live = (a for a in allocations if a["DesiredStatus"] == "run")
        return {self._pod_names[a["Name"]]: a["NodeName"] for a in live}
