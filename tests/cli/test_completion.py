import os
import subprocess
import sysconfig

import podyard

SCRIPT = """
eval "$(podyard completion bash)"
for line in "$@"; do
    read -ra COMP_WORDS <<< "$line"
    [[ $line == *' ' ]] && COMP_WORDS+=('')
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _podyard_completion podyard
    echo "${COMPREPLY[*]}"
done
"""


def offered(site, *lines):
    """What bash would offer at the end of each line."""
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-c", SCRIPT, "bash", *lines],
        env=site.env | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert not done.stderr
    return done.stdout.splitlines()


def test_bash_completes_commands_flags_kinds_and_names(site):
    site.serve()
    with podyard.Client(site.address, token=site.token) as client:
        client.register_nodes([podyard.node("gpu-1")])
        client.submit([podyard.pod("train"), podyard.pod("test", namespace="other")])
    expected = {
        "podyard des": "describe",
        "podyard run --prio": "--priority --priority-class",
        "podyard get no": "nodes",
        "podyard delete -f x no g": "gpu-1",
        "podyard -n other logs t": "test",
    }
    assert offered(site, *expected) == list(expected.values())
    site.kill(site.server)
    assert offered(site, "podyard logs ") == [""]
