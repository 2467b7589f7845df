from xml.etree import ElementTree

import pytest

from benchmarks import aims, chart, plan, report
from benchmarks.plan import KUBE, NOMAD, ON_POSTGRES, PODYARD
from benchmarks.summary import summarise


def run(scheduler, rate, workload="basic", **more):
    figures = {"pods_per_s": rate, "violations": []} | more
    return {"workload": workload, "scheduler": scheduler} | figures


def lines(*runs):
    return {line["title"].split(",")[0]: line for line in aims.compare(summarise(list(runs)))}


@pytest.mark.parametrize(("nomad", "ratio", "met"), [(20, 10, True), (50, 4, False)])
def test_the_ratio_is_of_medians_and_against_the_fastest_peer(nomad, ratio, met):
    ours = (run(PODYARD, rate) for rate in (100, 900, 200))
    line = lines(*ours, run(KUBE, 10), run(NOMAD, nomad))["basic"]
    assert (line["best_peer"], line["ratio"], line["met"]) == (NOMAD, ratio, met)


@pytest.mark.parametrize(("ours", "met"), [(150, True), (151, False)])
def test_memory_is_of_all_servers_and_against_the_smallest_peer(ours, met):
    line = lines(
        run(PODYARD, 1, peak_rss_mib={"podyard": ours}),
        run(KUBE, 1, peak_rss_mib={"etcd": 200, "api": 200}),
        run(NOMAD, 1, peak_rss_mib={"nomad": 300}),
    )["peak memory"]
    assert (line["best_peer"], line["met"]) == (NOMAD, met)


@pytest.mark.parametrize(("rate", "met"), [(60, True), (59, False)])
def test_postgresql_is_compared_with_sqlite_and_is_no_peer(rate, met):
    line = lines(run(PODYARD, 100), run(ON_POSTGRES, rate), run(KUBE, 5))["basic"]
    assert (line["ratio"], line["postgres_share"], line["postgres_met"]) == (20, rate / 100, met)


def test_one_wrong_run_voids_the_rate_and_the_ratio():
    wrong = run(PODYARD, 100, violations=["wrong"])
    line = lines(run(PODYARD, 100), wrong, run(KUBE, 5))["basic"]
    assert line["figures"] == {PODYARD: None, KUBE: 5}
    assert "ratio" not in line


def test_a_verdict_names_the_peer_that_failed(capsys):
    found = lines(run(PODYARD, 100), run(KUBE, 5), run(NOMAD, 0, error="timed out"))
    report.print_aims([found["basic"]])
    assert "yes, without Nomad" in capsys.readouterr().out


def test_a_failed_restart_leaves_the_rate():
    found = lines(run(PODYARD, 100, restart_s={"all": 1}), run(KUBE, 5, restart_error="died"))
    assert found["basic"]["ratio"] == 20
    assert found["kill -9 to next bind"]["figures"] == {PODYARD: 1, KUBE: None}


def test_the_peers_take_turns_with_podyard_on_the_workloads_that_they_can_run():
    systems = [PODYARD, KUBE, NOMAD]
    assert plan.turns("basic", systems, 3, 1) == [PODYARD, KUBE, PODYARD, NOMAD, PODYARD]
    assert plan.turns("spread", systems, 2, 1) == [PODYARD, KUBE, PODYARD]


def test_the_charts_bars_are_in_proportion_and_a_failure_has_none():
    rows = summarise([run(PODYARD, 400), run(KUBE, 100), run(NOMAD, 0, error="timed out")])
    picture = ElementTree.fromstring(chart.svg(rows))
    ours, kube, nomad = (int(bar.get("width")) for bar in picture.findall("{*}rect"))
    assert (round(ours / kube, 1), nomad) == (4, 0)
    assert "failed · Nomad" in picture.itertext()
