"""`slurmhelper provider test`, as a site runs it."""

import json
import signal
import subprocess
import sys

import pytest

from slurmhelper.providers.contract import FaultKind
from tests.harness.cluster import CPU, dynamic
from tests.harness.waiting import until
from tests.providers.platforms.rack import Rack
from tests.providers.platforms.site import Site
from tests.providers.platforms.tpu import CloudTpu


@pytest.fixture
def site(folder):
    return Site(folder)


def command(config, *arguments):
    return [sys.executable, "-m", "slurmhelper", "provider", "test", *arguments, "--config", config]


def run(config, *arguments):
    return subprocess.run(command(config, *arguments), capture_output=True, text=True)


def test_it_creates_lists_and_deletes_under_a_label_that_the_daemon_ignores(folder):
    google = CloudTpu(folder)
    with google.server:
        done = run(google.config(), "work")
    assert done.returncode == 0, done.stderr
    assert "Listed trial-work-1: running, at 127.0.0.1" in done.stdout
    (made,) = google.sent("nodes_create")
    assert made["labels"]["slurmhelper-cluster"].startswith("slurmhelper-test-")
    assert google.count() == 0
    assert not list((folder / "ours").iterdir())


def test_a_refusal_is_explained_and_the_clusters_own_instances_stay(site):
    own = {"m1": {"id": "m1", "node": "trial-work-0", "cluster": "ours"}}
    (site.folder / "machines.json").write_text(json.dumps(own))
    with site.refusing(FaultKind.QUOTA):
        done = run(site.config(), "work")
    assert (done.returncode, done.stderr) == (1, "slurmhelper: create failed (quota): not today\n")
    assert site.machines() == own


def test_an_instance_whose_creation_was_never_confirmed_is_deleted(site):
    with site.losing_replies():
        done = run(site.config(), "work")
    assert done.returncode == 1
    assert "Deleted" in done.stdout
    assert site.count() == 0


def test_an_instance_that_cannot_be_deleted_is_named_and_the_next_test_deletes_it(site):
    done = run(site.config(delete=[str(site.folder / "absent")]), "work")
    (left,) = site.machines()
    assert done.returncode == 1
    assert f"Check whether {left} still exists" in done.stderr
    assert run(site.config(), "work").returncode == 0
    assert site.count() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_deletes_the_instance(site, number):
    stalling = ["sh", "-c", '"$@"; sleep 600', "sh", *site.options()["create"]]
    with subprocess.Popen(command(site.config(create=stalling), "work")) as process:
        until(site.count, "an instance")
        process.send_signal(number)
    assert process.returncode != 0
    assert site.count() == 0


def test_a_real_server_must_be_named_and_must_be_off(folder):
    rack = Rack(folder)
    with rack.server:
        rack.switch("work-0", "On")
        assert "--node" in run(rack.config(), "work").stderr
        assert "has an instance" in run(rack.config(), "work", "--node", "work-0").stderr
        assert run(rack.config(), "work", "--node", "work-1").returncode == 0
    assert [each[:2] for each in rack.resets] == [("work-1", "On"), ("work-1", "GracefulShutdown")]


@pytest.mark.parametrize("arguments", [["wrok"], ["work", "--node", "work-99"]])
def test_an_unknown_name_is_bad_usage(site, arguments):
    done = run(site.config(), *arguments)
    assert done.returncode == 2
    assert arguments[-1] in done.stderr


def test_a_real_node_needs_the_daemon_paused(lab):
    cluster = lab(work=dynamic(CPU))
    arguments = ("provider", "test", "work", "--node", "work-0")
    assert "slurmhelper pause" in cluster.cli(*arguments, check=False).stderr
    assert "works" in cluster.cli(*arguments[:3]).stdout
    cluster.cli("pause")
    assert "works" in cluster.cli(*arguments).stdout
    assert cluster.slurmds() == {}
