"""A spot notice, from the metadata to a job: the shipped watcher, real Slurm and the daemon."""

import contextlib
import subprocess

import pytest

from tests.harness.cluster import CPU, dynamic, static
from tests.harness.waiting import until
from tests.providers.platforms.hosts import SCRIPTS, start_up
from tests.providers.platforms.metadata import NOTICES, MetadataService

pytestmark = pytest.mark.emulators


@pytest.fixture
def watch():
    """Starts a node's watcher. Gives it, and a function that makes the cloud give notice."""
    with contextlib.ExitStack() as stack:

        def start(cluster, platform, node):
            metadata = {"name": f"{node}-n0123456789", "ami-launch-index": "0"}
            metadata["tags/instance/slurmhelper:nodes:0"] = node
            service = stack.enter_context(MetadataService(metadata))
            (folder := cluster.folder / f"host-{node}").mkdir()
            start_up((SCRIPTS / f"{platform}.sh").read_text(), folder, service)
            watcher = stack.enter_context(subprocess.Popen(folder / "spot", env=cluster.env))
            stack.callback(watcher.kill)
            return watcher, lambda: metadata.update(NOTICES[platform])

        yield start


def test_a_job_is_signalled_once_for_all_its_nodes_and_requeued_though_it_exits(lab, watch):
    cluster = lab(cpu=dynamic(CPU, 2, preemption_signal="usr1", preemption_grace=100))
    job = cluster.sbatch("-N2", script="trap 'echo checkpoint' USR1", hold=True).runs()
    (first, warn_first), (second, warn_second) = (watch(cluster, "ec2", n) for n in job.nodes)
    warn_first()
    until(lambda: "checkpoint" in job.output, "the signal")
    assert "DRAIN" in cluster.flags("cpu-0")

    cluster.restart("daemon")
    warn_second()
    cluster.inject("preempt", "cpu-0", "--action", "delete", "--notice", "1h")  # The API agrees.
    cluster.moved("cpu-1", "DELETING", cause="preempted")
    later = cluster.sbatch()
    until(lambda: later.field("%r") != "None", "Slurm to consider the later job")
    assert (later.state, first.poll(), second.poll()) == ("PENDING", None, None)

    job.release()
    assert job.runs(times=2).output.count("checkpoint") == 1
    assert (first.wait(60), second.wait(60)) == (0, 0)


def test_a_stopped_node_comes_back_with_its_administrators_drain_and_no_notice(lab, watch):
    cluster = lab(cpu=static(CPU))
    job = cluster.sbatch(script="trap 'echo checkpoint; exit 0' TERM", hold=True).runs()
    cluster.update("cpu-0", "State=DRAIN", "Reason=bad DIMM")
    cluster.event("node.unavailable", "cpu-0")
    watcher, warn = watch(cluster, "gce", "cpu-0")
    warn()
    cluster.moved("cpu-0", "SUSPENDING", cause="preempted")
    assert watcher.wait(60) == 0
    job.reaches("PENDING")
    cluster.inject("preempt", "cpu-0", "--notice", "0")
    cluster.moved("cpu-0", "ACTIVE", nth=2)
    until(lambda: cluster.slurm_node("cpu-0")["Reason"] == "bad DIMM", "the reason")
    cluster.update("cpu-0", "State=RESUME")
    assert job.runs(times=2).finish().output.count("checkpoint") == 1
