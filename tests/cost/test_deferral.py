from dataclasses import replace

import pytest

from slurmhelper import hostlist
from slurmhelper.cost.account_budgets import Stop
from slurmhelper.cost.deferral import Note, update_for
from slurmhelper.cost.own_nodes import Layout
from slurmhelper.cost.unnoted import note_for
from slurmhelper.model.jobs import Job
from slurmhelper.model.nodes import Hardware

NOW, STOP = 1000, Stop("used up", 5000)
OURS, OWN = ("n0", "n1"), ("x1", "x2")
LAYOUT = Layout(
    [
        *(Hardware(name, OURS, 64, 9000, gres="gpu:a100:8") for name in ("ours", "both")),
        *(Hardware(name, OWN, 4, 1000, gres="gpu:t4:1(S:0)") for name in ("own", "both")),
    ],
    ["ours"],
)
JOB = Job(7, "7", partitions="ours", eligible_at=900, admin_comment="the site's")
SHARED = replace(JOB, partitions="both")


def applied(job, keys):
    for name, value in (key.split("=", 1) for key in keys):
        if name == "StartTime":
            job = replace(job, eligible_at=NOW if value == "now" else int(value[3:]))
        elif name == "ExcNodeList":
            job = replace(job, excluded=hostlist.fold(sorted(set(hostlist.expand(value)))))
        elif name == "Priority":
            job = replace(job, priority=int(value))
        else:
            job = replace(job, admin_comment=value)
    return job


def updated(job, stop, steered=False):
    job = applied(job, update_for(job, stop, LAYOUT, NOW, steered=steered))
    assert not update_for(job, stop, LAYOUT, NOW, steered=steered)
    return job


@pytest.mark.parametrize(
    ("job", "begin_time", "excluded", "given_back_at"),
    [
        (JOB, 5007, "", NOW),
        (replace(JOB, state="EXPEDITING", eligible_at=0), 5007, "", NOW),
        (replace(JOB, eligible_at=1030), 5007, "", 1030),
        (replace(JOB, eligible_at=2000), 2000, "", 2000),
        (replace(JOB, eligible_at=5007), 5007, "", 5007),  # Its user chose that time.
        (replace(JOB, partitions="own"), 900, "", 900),
        (replace(JOB, partitions="own,ours"), 900, "n[0-1]", 900),
        (replace(SHARED, excluded="n0,x1"), 900, "n[0-1],x1", 900),
        (replace(SHARED, excluded="n[0-1]"), 900, "n[0-1]", 900),
        (replace(SHARED, required="n1"), 5007, "", NOW),
        (replace(SHARED, excluded="x[1-2]"), 5007, "x[1-2]", NOW),
    ],
)
def test_a_job_is_kept_off_our_nodes_and_given_back(job, begin_time, excluded, given_back_at):
    stopped = updated(job, STOP)
    assert (stopped.eligible_at, stopped.excluded) == (begin_time, excluded)
    assert updated(stopped, None) == replace(job, eligible_at=given_back_at)


@pytest.mark.parametrize(
    ("asked", "fits"),
    [
        ({"cpus_per_node": 8}, True),  # on both nodes
        ({"cpus_per_node": 8, "most_nodes": 1}, False),
        ({"cpus_per_node": 5, "least_cpus": 5}, False),
        ({"node_count": 3}, False),
        ({"memory_per_node": 1001}, False),
        ({"memory_per_cpu": 600, "cpus_per_node": 2, "least_cpus": 2}, False),
        ({"constraint": "new"}, False),
        ({"gres": "gres/gpu:1"}, True),
        ({"gres": "gres:gpu:2"}, False),
        ({"gres": "gres:gpu:a100"}, False),
        ({"other_gres": "cpu=2,gres/gpu=2"}, True),
        ({"other_gres": "gres/gpu:a100:1"}, False),
    ],
)
def test_a_job_excludes_our_nodes_only_if_the_sites_are_large_enough(asked, fits):
    stopped = updated(replace(SHARED, **asked), STOP)
    assert (stopped.eligible_at, stopped.excluded) == ((900, "n[0-1]") if fits else (5007, ""))


def test_a_steered_job_keeps_its_exclusions():
    stopped = updated(replace(SHARED, excluded="n0"), STOP, steered=True)
    assert (stopped.eligible_at, stopped.excluded) == (5007, "n0")


def test_a_deferred_job_follows_a_longer_stop_and_a_move_to_the_sites_partition():
    deferred = updated(replace(JOB, eligible_at=1030), Stop("used up", 4000))
    assert updated(deferred, STOP).eligible_at == 5007
    assert updated(replace(deferred, partitions="own"), STOP).eligible_at == 1030


@pytest.mark.parametrize(
    ("job", "change", "left"),
    [
        (JOB, {"eligible_at": 3000}, {"eligible_at": 3000}),
        (SHARED, {"excluded": "n0"}, {"excluded": "n0"}),
        (SHARED, {"excluded": "n[0-1],x1"}, {"excluded": "x1"}),
    ],
)
def test_what_an_administrator_changes_during_a_stop_stays(job, change, left):
    changed = replace(updated(job, STOP), **change)
    assert updated(changed, None) == updated(updated(changed, STOP), None) == replace(job, **left)


def test_a_priority_that_slurm_erased_for_our_exclusions_comes_back():
    noted = Note(excluded="n[0-1]", priority="77").written_into("")
    job = replace(SHARED, excluded="n[0-1]", admin_comment=noted, priority=0)
    job = replace(job, reason="BadConstraints")
    job = applied(job, update_for(job, STOP, LAYOUT, NOW, steered=False))
    job = updated(replace(job, reason="None", priority=5), STOP)
    assert (job.priority, job.eligible_at, job.excluded) == (77, 5007, "")


@pytest.mark.parametrize(
    ("begin_time", "as_written", "given_back"),
    [
        (5007, "", (NOW, "")),
        (5008, "", (1060, "")),
        (6007, "", (6007, "")),
        (900, "n0,x1,n0,n0,n0,n1", (900, "n0,x1")),
        (900, "n[0-1]", (900, "n[0-1]")),
    ],
)
def test_a_job_that_an_earlier_release_deferred_comes_back(begin_time, as_written, given_back):
    job = applied(replace(SHARED, eligible_at=begin_time), [f"ExcNodeList={as_written}"])
    job = updated(applied(job, note_for(job, as_written, {5000}, NOW)), None)
    assert (job.eligible_at, job.excluded, job.admin_comment) == (*given_back, "the site's")
