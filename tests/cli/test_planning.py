"""Planned outages, earliest starts and preferred topology on the command line."""

import re
from datetime import UTC, datetime

import pytest

import podyard
from podyard_cli.terminal import UsageFailure
from podyard_cli.times import moment
from tests.support.processes import eventually

NOW = datetime(2130, 3, 1, tzinfo=UTC)
WINDOW = "from 2130-03-01T07:00:00Z until 2130-03-01T12:00:00Z"


@pytest.fixture
def name(shell):
    shell.client.register_nodes([podyard.node(shell.namespace, cpu=4)])
    return shell.namespace


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("now", 0),
        ("+2h", 2),
        ("NOW+1d30m", 24.5),
        ("2130-03-02", 24),
        ("2130-03-01 08:00", 8),
        ("2130-03-01T08:00:00Z", 8),
        ("2130-03-01T08:00+01:00", 7),
    ],
)
def test_times_are_read(text, hours):
    assert (moment("--from", text, NOW) - NOW).total_seconds() == hours * 3600


@pytest.mark.parametrize("text", ["", "2h", "+", "+soon", "-2h", "2130-02-30", "+999999999d"])
def test_what_is_no_time_names_its_flag(text):
    with pytest.raises(UsageFailure, match=r"^--from .* is no time; write it like"):
        moment("--from", text, NOW)


def test_an_outage_is_planned_shown_and_cleared(shell, name):
    times = "--from", "2130-03-01T08:00+01:00", "--until", "2130-03-01T12:00"
    said = shell.ok("cordon", name, *times, "--reason", "[new] <disks> ü")
    assert said == f"node/{name} has an outage {WINDOW}: [new] <disks> ü\n"
    assert " Ready,OutagePlanned " in shell.ok("get", "node", name)
    assert f"Outages:         {WINDOW}: [new] <disks> ü\n" in shell.ok("describe", "node", name)
    exported = shell.ok("get", "node", name, "-o", "yaml")
    assert shell.ok("apply", "-f", "-", input=exported) == f"node/{name} unchanged\n"
    shell.ok("cordon", name, "--until", "+1h")
    assert " Ready,Outage " in shell.ok("get", "node", name)
    result = shell.run("uncordon", name)
    assert result.stdout == f"node/{name} uncordoned\n"
    assert result.stderr.count("cleared the outage") == 2
    assert not shell.client.get_node(name).spec.outages


def test_a_reason_alone_cordons_and_is_shown(shell, name):
    assert shell.ok("cordon", name, "--reason", "bad fan") == f"node/{name} cordoned\n"
    description = shell.ok("describe", "node", name)
    assert "Ready,SchedulingDisabled,Outage\n" in description
    assert "until uncordoned: bad fan\n" in description


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--from", "+2h", "--until", "+1h"], "--until .* is not after .*both count from now"),
        (["--until", "2001-01-01"], "--until: 2001-01-01T00:00:00Z has passed"),
        (["--from", "2300-01-01"], "--from: is not a time in the years"),
        (["--reason", "a\nb"], "--reason: holds a line break"),
    ],
)
def test_a_bad_outage_names_its_flag_and_changes_nothing(shell, name, flags, problem):
    assert re.match(f"error: {problem}", shell.error("cordon", name, *flags))
    assert not shell.client.get_node(name).spec.ListFields()


def test_the_server_ends_an_outage_and_starts_a_job_in_time(shell, name):
    shell.ok("cordon", name, "--until", "+3s")
    shell.ok("run", "--name", "j", "--begin", "+1s", "true")
    shell.client.wait_job("j", namespace=name, until=lambda job: job.status.bound, timeout=30)
    eventually(lambda: not shell.client.get_node(name).spec.outages)
    assert shell.pod("j-0").status.node_name


def test_run_takes_an_earliest_start_and_preferred_levels(shell):
    flags = "--name j --nodes 2 --begin 2130-03-01T07:00 --preferred-topology-key block,rack"
    shell.ok("run", *flags.split(), "true")
    description = shell.ok("describe", "job", "j")
    assert "Reason:          BeginTime\n" in description
    assert "Earliest start:  2130-03-01T07:00:00Z\n" in description
    assert "Preferred keys:  block, rack\n" in description
    exported = shell.ok("get", "job", "j", "-o", "yaml")
    assert shell.ok("apply", "-f", "-", input=exported) == "job/j unchanged\n"
    moved = exported.replace("2130-03-01", "2130-03-02")
    assert "spec.earliestStartTime differs" in shell.error("apply", "-f", "-", input=moved)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--preferred-topology-key rack", "--preferred-topology-key keeps a gang together"),
        ("--nodes 2 --preferred-topology-key a,a", "--preferred-topology-key: 'a' is given twice"),
        ("--begin soon", "--begin 'soon' is no time"),
        ("--begin 2300-01-01", "--begin: is not a time in the years"),
    ],
)
def test_run_names_the_flag_that_is_wrong(shell, flags, problem):
    result = shell.run("run", *flags.split(), "true")
    assert result.returncode
    assert f"error: {problem}" in result.stderr
