"""A site's own nodes, jobs and settings, with our lines included after them."""

import json
import signal

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from slurmhelper.lab.machine import require
from tests.harness.cluster import CPU, GPU, NPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


FILTER = """
function slurm_job_submit(job, partitions, uid)
  if job.name == "forbidden" then return slurm.ERROR end
  job.comment = "seen by the site"
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


def site(layout):
    folder, port = layout.folder, layout.spare_ports[0]
    scripts = {"prolog": f"touch {folder}/prolog-$SLURM_JOB_ID", "task": "echo export SITE=yes"}
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    conf = f"""
        GresTypes=fpga
        Licenses=matlab:2
        SlurmctldParameters=enable_configless
        SuspendExcNodes=own1
        JobSubmitPlugins=lua
        PrologSlurmctld={folder}/prolog
        TaskProlog={folder}/task
        NodeName=DEFAULT CPUs=4 Sockets=2 CoresPerSocket=2 RealMemory=500 Gres=fpga:1 Features=own
        NodeName=own[1-2] NodeAddr=127.0.0.1 NodeHostname=localhost Port=[{port}-{port + 1}]
        PartitionName=own Nodes=own[1-2]
    """
    return SiteFiles(conf, "NodeName=own[1-2] Name=fpga Flags=CountOnly Count=1", FILTER)


def test_the_sites_nodes_stay_up_and_keep_their_gres_licences_prologs_and_filter(lab):
    cluster = lab(
        site=site,
        cpu=static(CPU) | dynamic(CPU, idle_timeout=1),
        gpu=dynamic(GPU),
        npu=dynamic(NPU),
        tpu=dynamic(TPU, 2),
    )
    for node in ("own1", "own2"):
        slurmd = require("slurmd")
        cluster.lab.spawn(node, [slurmd, "-D", "-N", node, "-d", slurmd.with_name("slurmstepd")])
    until(lambda: cluster.flags("own1") == cluster.flags("own2") == {"IDLE"}, "the site's nodes")

    # One of our nodes comes and goes, so power saving is at work and its timeout has passed.
    ours = cluster.sbatch("-w", "cpu-1", script="srun printenv SITE")
    cluster.moved("cpu-1", "UNPROVISIONED")
    assert cluster.flags("own1") == cluster.flags("own2") == {"IDLE"}

    options = ("-p", "own", "-N2", "--gres=fpga:1", "-L", "matlab:2")
    theirs = cluster.sbatch(*options, script="srun printenv SITE").reaches("COMPLETED")
    assert theirs.output.split() == ["yes", "yes", "started"]
    assert ours.output.split() == ["yes", "started"]
    for job in (ours, theirs):
        assert job.field("%k") == "seen by the site"
        assert (cluster.folder / f"prolog-{job.id}").exists()
    assert cluster.run("sbatch", "-J", "forbidden", "--wrap=true", check=False).returncode
    assert "-N2" in cluster.run("sbatch", "-p", "tpu", "--wrap=true", check=False).stderr

    config = cluster.run("scontrol", "show", "config").stdout
    assert "enable_configless" in config
    assert cluster.slurm_node("cpu-1")["Gres"] == "(null)"
    listed = json.loads(cluster.cli("status", "--json").stdout)["nodes"]
    assert not [entry for entry in listed if entry["node"].startswith("own")]


def test_the_sites_nodes_are_left_alone_whatever_their_state(lab):
    cluster = lab(site=site, cpu=static(CPU))
    cluster.update("own1", "State=DRAIN", "Reason=slurmhelper: looks like ours")
    cluster.update("own2", "State=DOWN", "Reason=Not responding")
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    cluster.lab.start(Part.DAEMON)
    cluster.cli("cluster", "delete", "--yes", "--wait")
    assert "DRAIN" in cluster.flags("own1")
    assert "DOWN" in cluster.flags("own2")
    assert not {"POWER_DOWN", "POWERING_DOWN"} & (cluster.flags("own1") | cluster.flags("own2"))
    assert cluster.cli("node", "delete", "own1", check=False).returncode == 2
