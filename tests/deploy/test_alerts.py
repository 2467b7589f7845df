"""The alerts of docs/monitoring.md, judged by a real Prometheus that scrapes a real server."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.postgres import missing
from tests.support.processes import eventually

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([str(ROOT / ".tools/bin"), *os.get_exec_path()])


def expressions():
    page = (ROOT / "docs/monitoring.md").read_text()
    table = page.partition("| Alert on |")[2].partition("\n\n")[0]
    return re.findall(r"^\| `(.+?)`", table, re.MULTILINE)


def start_prometheus(site, target):
    """Returns its URL. Its rules have no `for`, so they fire as soon as they hold."""
    program = shutil.which("prometheus", path=PATH) or missing("Prometheus")
    rules = [{"alert": f"Alert{n}", "expr": each} for n, each in enumerate(expressions())]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "podyard", "static_configs": [{"targets": [target]}]}],
    }
    (site.folder / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "g", "rules": rules}]}))
    (site.folder / "prometheus.yml").write_text(yaml.dump(config))
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    log = site.folder / "prometheus.log"
    with log.open("wb") as output:
        command = [program, f"--web.listen-address={address}"]
        process = site.adopt(subprocess.Popen(command, cwd=site.folder, stderr=output))

    def ready():
        assert process.poll() is None, log.read_text()
        return "Server is ready" in log.read_text()

    eventually(ready)
    return f"http://{address}"


def test_alerts_fire_when_the_only_server_is_down_and_not_before(site):
    server = site.serve("--http", "127.0.0.1:0")
    target = (site.home / "http").read_text().strip().removeprefix("http://")
    url = start_prometheus(site, target)

    def get(path, **params):
        return httpx.get(f"{url}/api/v1/{path}", params=params, trust_env=False).json()["data"]

    def firing():
        (group,) = get("rules")["groups"]
        return {rule["query"] for rule in group["rules"] if rule["state"] == "firing"}

    eventually(lambda: get("query", query="podyard_leader == 1")["result"], timeout=60)
    eventually(lambda: not firing())
    # An alert on a misspelt metric would never fire either.
    for metric in re.findall(r"podyard_\w+(?:\{.*?\})?", " ".join(expressions())):
        assert get("query", query=metric)["result"], metric

    site.kill(server)
    eventually(lambda: firing() == {"absent(podyard_leader == 1)", 'up{job="podyard"} == 0'})
