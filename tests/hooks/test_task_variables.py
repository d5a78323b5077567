"""What a job's script and tasks find in their environment, on a real Slurm."""

import json
import re
import signal
from pathlib import Path

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness import npus
from tests.harness.cluster import NPU, TPU, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


SAY = 'echo "$1 $SLURMD_NODENAME $ASCEND_RT_VISIBLE_DEVICES $ASCEND_VISIBLE_DEVICES"'


def said(job, label):
    """The rest of each line that begins with the label."""
    return sorted(re.findall(rf"(?m)^{label} (.*)", job.runs().output))


def requests(cluster):
    """Those that read jobs or nodes."""
    counts = re.findall(
        r"REQUEST_(?:JOB|NODE)_INFO\w* .*? count:(\d+)", cluster.run("sdiag").stdout
    )
    return sum(map(int, counts))


@pytest.mark.long
def test_tasks_get_their_devices_their_peers_and_a_rank_table(lab, folder, slurm):
    cluster = npus.start(lab, npu=static(NPU, 2), tpu=static(TPU, 2))
    cluster.reaches("npu-[0-1],tpu-[0-1]", "ACTIVE")
    (say := folder / "say").write_text(f"#!/bin/sh\n{SAY}\n")
    say.chmod(0o755)
    (hccn := folder / "hccn.conf").write_text(
        "".join(f"address_{n}=10.0.0.{n}\n" for n in range(8))
    )

    # The job has 4,5 on one node, and 6,7 on the other.
    cluster.sbatch("--gres=npu:hccs1:2", "-w", "npu-1", "--mem=10", hold=True).runs()
    imitation = "x\n     Nodes=npu-[0-1] CPU_IDs=0 Mem=0 GRES=npu:hccs0:2(IDX:0-1)\n"
    script = f"""
        {say} script
        srun {say} step
        srun --export=LD_LIBRARY_PATH {say} bare
        ASCEND_RT_VISIBLE_DEVICES=5 srun {say} narrowed
        ASCEND_RT_VISIBLE_DEVICES=0 srun {say} outside
        srun -n4 --ntasks-per-node=2 --tres-per-task=gres/npu:1 {say} each
        srun sh -c 'echo master $MASTER_ADDR $MASTER_PORT'
        MASTER_PORT=1234 srun sh -c 'echo theirs $MASTER_ADDR $MASTER_PORT'
        SLURMHELPER_HCCN_CONF={folder}/none "$SLURMHELPER_RANK_TABLE" echo table without a file
        export SLURMHELPER_HCCN_CONF={hccn} ASCEND_RT_VISIBLE_DEVICES=5
        "$SLURMHELPER_RANK_TABLE" srun sh -c 'echo table $RANK_TABLE_FILE'
        RANK_TABLE_FILE=/mine "$SLURMHELPER_RANK_TABLE" sh -c 'echo kept $RANK_TABLE_FILE'
        sbatch --gres=npu:hccs0:4 -o {folder}/child --wrap '{say} child; echo master $MASTER_ADDR.'
    """
    options = ("-N2", "--ntasks-per-node=2", "--mem=100", f"--job-name={imitation}")
    exported = "--export=ALL,ASCEND_RT_VISIBLE_DEVICES=4"
    job = cluster.sbatch("--gres=npu:hccs1:2", *options, exported, script=script)
    whole = ["npu-0 4,5 4,5"] * 2 + ["npu-1 6,7 6,7"] * 2
    assert said(job, "script") == ["npu-0 4,5 4,5"]
    assert said(job, "step") == said(job, "bare") == said(job, "outside") == whole
    assert said(job, "narrowed") == ["npu-0 5 5"] * 2 + ["npu-1 7 7"] * 2
    if slurm.release >= (23, 2):
        assert said(job, "each") == ["npu-0 4 4", "npu-0 5 5", "npu-1 6 6", "npu-1 7 7"]
    assert said(job, "master") == [f"127.0.0.1 {20000 + job.id}"] * 4
    assert said(job, "theirs") == ["127.0.0.1 1234"] * 4

    assert f"cannot read {folder}/none on npu-1: No such file" in job.output
    assert said(job, "kept") == ["/mine"]
    (path,) = map(Path, set(said(job, "table")))
    servers = json.loads(path.read_text())["server_list"]
    path.unlink()
    assert [[tuple(d.values()) for d in each["device"]] for each in servers] == [
        [("4", "10.0.0.4", "0"), ("5", "10.0.0.5", "1")],
        [("6", "10.0.0.6", "2"), ("7", "10.0.0.7", "3")],
    ]

    child = folder / "child"
    until(lambda: child.exists() and child.read_text().endswith(".\n"), "the job's own job")
    assert re.fullmatch(r"child npu-\d 0,1,2,3 0,1,2,3\nmaster \.\n", child.read_text())

    tpu = "srun sh -c 'echo tpu $TPU_WORKER_ID $TPU_WORKER_HOSTNAMES $MEGASCALE_NUM_SLICES'"
    job = cluster.sbatch("-p", "tpu", "-N2", script=tpu)
    assert said(job, "tpu") == ["0 tpu-0,tpu-1", "1 tpu-0,tpu-1"]

    # A step on a node that has no script to inherit from.
    held = npus.submit(cluster, 4).runs()
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)  # Its requests would be counted too.

    def cost(tasks):
        before = requests(cluster)
        step = cluster.run("srun", f"--jobid={held.id}", "--overcommit", f"-n{tasks}", say, "x")
        assert step.stdout.count(" 0,1,2,3\n") == tasks
        return requests(cluster) - before

    assert 0 < cost(1) == cost(24)

    # A cache folder that is not the user's own is left alone.
    (elsewhere := folder / "elsewhere").mkdir()
    (cache := Path(f"/tmp/slurmhelper-{folder.name}")).symlink_to(elsewhere)
    env = (
        f"SLURM_JOB_UID={folder.name}",
        f"SLURM_JOB_ID={held.id}",
        f"SLURMD_NODENAME={held.nodes[0]}",
    )
    env += ("SLURM_STEP_LAUNCHER_PORT=1",)
    done = cluster.run("env", *env, cluster.layout.rendered / "hooks/task-prolog", check=False)
    cache.unlink()
    assert "export ASCEND_VISIBLE_DEVICES=0,1,2,3\n" in done.stdout
    assert not list(elsewhere.iterdir())
