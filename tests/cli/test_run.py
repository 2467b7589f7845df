"""run and logs, with a real agent."""

import asyncio
import os
import select
import signal

import pytest

import podyard
from podyard.v1.agent_service_pb2 import LogChunk
from podyard_cli.running import output as copying
from podyard_cli.running.environment import pod_environment
from podyard_cli.running.foreground import run_in_foreground
from tests.support.processes import eventually, open_to_pods

# Each ends by itself if the test does not get to end it.
IDLE = "for i in $(seq 600); do sleep 0.1; done"
UNTIL_GO = "for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done"


@pytest.fixture(scope="module", autouse=True)
def agent(shared_site):
    shared_site.spawn("agent", "--name", "worker", "--cpu", "64", "--label", "role=worker")


def test_wait_gives_the_pods_output_and_exit_code(shell):
    result = shell.run("run", "--wait", "--", "sh", "-c", "echo out; echo err >&2; exit 7")
    assert (result.stdout, result.returncode) == ("out\nerr\n", 7)
    attempt = shell.ok("describe", "pods").splitlines()[-1].split()
    assert (attempt[:2], attempt[5:7]) == (["1", "worker"], ["Failed", "7"])


def test_without_wait_it_prints_the_name_and_flags_shape_the_pod(shell, tmp_path):
    open_to_pods(tmp_path)
    flags = "--memory 1Mi --priority -5 --label a=b,c=d --node-selector role=worker"
    flags += " --restart onfailure --grace-period 0 --no-env --env A=b=c --output out.txt"
    name = shell.ok("run", *flags.split(), "--workdir", tmp_path, "echo", "--wait").strip()
    pod = shell.until(name, "Succeeded")
    spec, (container,) = pod.spec, pod.spec.containers
    assert name.startswith("echo-")
    assert dict(container.resources.requests) == {"cpu": "1", "memory": "1Mi"}
    assert [(variable.name, variable.value) for variable in container.env] == [("A", "b=c")]
    assert dict(pod.metadata.labels) == {"a": "b", "c": "d"}
    assert (spec.priority, spec.restart_policy) == (-5, "OnFailure")
    assert spec.HasField("termination_grace_period_seconds")
    assert shell.ok("logs", f"pod/{name}") == (tmp_path / "out.txt").read_text() == "--wait\n"


def test_the_pod_starts_here_with_this_environment(shell):
    output = shell.ok("run", "--wait", "sh", "-c", "pwd -P; echo $MINE", env={"MINE": "é x"})
    assert output == f"{shell.site.folder.resolve()}\né x\n"


def test_credentials_and_what_describes_this_host_stay_here(monkeypatch):
    private = ["PODYARD_TOKEN", "COPY_OF_TOKEN", "PODYARD_HOME", "SSH_AUTH_SOCK", "HOSTNAME"]
    private += ["PET_NODE_RANK", "PET_LOCAL_ADDR"]
    for name in private:
        monkeypatch.setenv(name, "secret" if "TOKEN" in name else "value")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("NOT_TEXT", "\udcff")
    sent = pod_environment(inherit=True, settings=[])
    assert "PATH" in sent
    assert not sent.keys() & {*private, "CUDA_VISIBLE_DEVICES", "NOT_TEXT"}
    assert pod_environment(inherit=False, settings=["HOSTNAME"]) == {"HOSTNAME": "value"}


def test_a_token_stays_here_inside_a_value_and_when_overridden(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("the-token-in-the-file\n")
    monkeypatch.setenv("PODYARD_HOME", str(tmp_path))
    monkeypatch.setenv("PODYARD_TOKEN", "dev")
    monkeypatch.setenv("HEADER", "Bearer the-token-in-the-file")
    monkeypatch.setenv("COPY", "dev")
    monkeypatch.setenv("TOOLS", "/home/dev/bin")
    sent = pod_environment(inherit=True, settings=[])
    assert sent.keys() & {"HEADER", "COPY", "TOOLS"} == {"TOOLS"}


def test_mistakes_are_named_in_the_users_terms(shell):
    assert "first word is empty" in shell.error("run", "--", "")
    assert "podyard get pods" in shell.error("logs", "nowhere")
    for flag, value in (("--label", "a b=c"), ("--resource", "gpu=1")):
        refused = shell.run("agent", "--name", "odd", flag, value)
        assert f"error: cannot serve node odd: {flag}" in refused.stderr


def test_a_refusal_by_the_server_names_the_flag(shell):
    assert shell.error("run", "--name", "Not_A_Name", "true").startswith("error: --name")


def test_a_command_that_cannot_start_says_why(shell):
    result = shell.run("run", "--wait", "no-such-program")
    assert result.returncode != 0
    assert "no-such-program" in (result.stdout + result.stderr).replace("pod no-such-program", "")


def test_it_says_why_it_waits_and_fails_when_cancelled_elsewhere(shell):
    eventually(lambda: list(shell.client.list_nodes()))
    process = shell.start("run", "--name", "a", "--cpu", "100", "--wait", "true")
    assert "0/1 nodes are available: 1 Insufficient cpu." in process.stderr.readline()
    assert "add -f to wait" in shell.error("logs", "a")
    shell.client.cancel("a", namespace=shell.namespace)
    output, errors = process.communicate()
    assert (output, process.returncode) == ("", 1)
    assert "Cancelled" in errors


def test_ctrl_c_cancels_the_pod_and_a_second_kills_it(shell):
    script = f"trap 'echo saving' TERM; echo ready; {IDLE} 2>/dev/null"
    process = shell.start("run", "--name", "a", "--wait", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "saving\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    pod = shell.until("a", "Failed")
    assert (pod.status.reason, pod.status.attempts[0].exit_code) == ("Cancelled", 137)


def test_a_closed_pipe_ends_the_pod(shell):
    script = "for i in $(seq 600); do echo y; sleep 0.1; done"
    process = shell.start("run", "--name", "a", "--wait", "sh", "-c", script)
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert process.wait() == 141
    assert shell.until("a", "Failed").status.reason == "Cancelled"


def test_signals_work_while_no_one_reads_the_output(shell):
    reader, writer = os.pipe()
    script = f"head -c 1000000 /dev/zero; {IDLE}"
    process = shell.start("run", "--name", "a", "--wait", "sh", "-c", script, stdout=writer)
    eventually(lambda: not select.select([], [writer], [], 0)[1])
    process.terminate()
    assert shell.until("a", "Failed").status.reason == "Cancelled"
    process.terminate()
    assert process.wait(30) == 143
    os.close(reader)
    os.close(writer)


def test_an_outage_is_told_once_and_so_is_its_end(site, shell_on):
    site.serve("--agent")
    shell = shell_on(site)
    script = f"echo one; {UNTIL_GO}; exit 4"
    run = shell.start("run", "--name", "a", "--wait", "sh", "-c", script)
    assert run.stdout.readline() == "one\n"
    logs = shell.start("logs", "-f", "a")
    assert logs.stdout.readline() == "one\n"

    site.kill(site.server)
    for process in (run, logs):
        assert any(f"lost the server at {site.address}" in line for line in process.stderr)
    site.serve()
    for process in (run, logs):
        assert process.stderr.readline() == f"podyard: the server at {site.address} is back\n"
    assert "is not connected; still trying" in logs.stderr.readline()

    site.spawn("agent")
    (site.folder / "go").touch()
    assert (run.wait(60), logs.wait(60)) == (4, 0)
    assert "the server" not in run.stderr.read() + logs.stderr.read()


def test_the_exit_code_arrives_although_the_output_never_ends(site, monkeypatch, capfd):
    site.serve()
    monkeypatch.setattr(copying, "_PATIENCE_SECONDS", 0.2)

    class Mute(podyard.Agent):
        async def start(self, attempt):
            self.attempt = attempt

        async def stop(self, attempt, grace):
            attempt.exited(143)

        async def read_log(self, request):
            if not request.offset:
                return LogChunk(data=b"begun\n")
            self.attempt.exited(5)
            return await asyncio.Future()

    async def main():
        agent = Mute(podyard.node("n", cpu=1), server=site.address, token=site.token)
        running = asyncio.create_task(agent.run())
        async with podyard.AsyncClient(site.address, token=site.token) as client:

            async def submit():
                return (await client.submit([podyard.pod("a")])).pods[0]

            code = await asyncio.wait_for(run_in_foreground(client, submit()), 30)
        running.cancel()
        return code

    assert asyncio.run(main()) == 5
    assert "cannot show all the output" in capfd.readouterr().err


def test_a_second_ctrl_c_leaves_a_submission_that_gets_no_answer(capfd):
    async def unanswered():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        await asyncio.Event().wait()

    assert asyncio.run(asyncio.wait_for(run_in_foreground(None, unanswered()), 30)) == 130
    assert "may have been submitted" in capfd.readouterr().err


def test_output_is_whole_across_a_server_restart_and_a_second_attempt(site, shell_on):
    server = site.serve()
    shell = shell_on(site)
    first = site.spawn("agent", "--name", "first", "--cpu", "1")
    script = (
        f"[ -e ran ] && echo again && exit 3; touch ran; echo one; {UNTIL_GO}; echo two; {IDLE}"
    )
    process = shell.start("run", "--name", "a", "--wait", "sh", "-c", script)
    assert process.stdout.readline() == "one\n"

    site.kill(server)
    (site.folder / "go").touch()
    site.serve()
    assert process.stdout.readline() == "two\n"

    shell.client.delete_node("first", force=True)
    site.spawn("agent", "--name", "second", "--cpu", "1")
    assert (process.stdout.read(), process.wait()) == ("again\n", 3)
    assert first.wait(60) == 0
