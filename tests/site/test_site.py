"""Every kind of job, after one `apply`, on hosts that share nothing but /home and the munge key."""

import json

import pytest

from tests.harness.machines import CHECKOUT
from tests.harness.waiting import until
from tests.providers.platforms.metadata import NOTICES
from tests.site.rig import Job, with_devices

pytestmark = [pytest.mark.xdist_group("site"), pytest.mark.timeout(600)]
RESOLVE = """srun sh -c 'for name in $(scontrol show hostnames); do
    echo $SLURMD_NODENAME: $(getent hosts $name); done'"""


def assert_names_resolve(rig, job, nodes):
    seen = job.runs().output.splitlines()[:-1]
    lines = [f"{rig.cloud.of(node).address} {node} {rig.cloud.of(node).id}" for node in nodes]
    assert sorted(seen) == sorted(f"{node}: {line}" for node in nodes for line in lines)


def example(rig, name, program, stand_in, options=""):
    """Submits a shipped job as it is, with a stand-in for the framework that it starts."""
    (path := rig.home / f"bin-{name}" / program).parent.mkdir()
    path.write_text(f"#!/bin/sh\n{stand_in}\n")
    path.chmod(0o755)
    text = (CHECKOUT / f"conf/examples/{name}.sbatch").read_text()
    done = rig.as_alice(f"env PATH=/home/bin-{name}:$PATH sbatch --parsable {options}", text)
    assert (done.returncode, done.stderr) == (0, "")
    return Job(rig, int(done.stdout))


def delete(rig, nodes):
    rig.controller.sh(f"slurmhelper node delete {nodes} --wait")


def test_the_sites_own_node_runs_jobs_with_none_of_our_files(rig):
    assert "Copy these" not in rig.applied
    assert rig.earlier_job.field("%T") == "RUNNING"
    rig.earlier_job.finish()
    assert rig.own.sh("ls -d /etc/slurm/slurm* /opt/slurmhelper", check=False) == ""
    job = rig.submit("-w own1 --gres=gpu:2 --mem=10", "srun printenv SITE CUDA_VISIBLE_DEVICES")
    assert job.finish() == ["yes", "0,1"]
    assert job.field("%k") == "seen by the site"


def test_a_second_apply_changes_nothing_and_no_client_complains(rig):
    assert rig.controller.sh("slurmhelper apply") == "Nothing to change."
    assert "0 errors, 0 warnings" in rig.controller.sh("slurmhelper doctor")
    assert rig.as_alice("sinfo").stderr == ""


def test_a_cpu_job_resolves_its_nodes_also_after_an_address_has_been_reused(rig):
    job = rig.submit("-p cpu -N2 -w cpu-[0-1]", RESOLVE, hold=True)
    assert_names_resolve(rig, job, ["cpu-0", "cpu-1"])
    job.finish()
    reused = rig.cloud.of("cpu-1").address
    delete(rig, "cpu-1")
    rig.submit("-p cpu -w cpu-2").finish()
    assert rig.cloud.of("cpu-2").address == reused
    job = rig.submit("-p cpu -N3", RESOLVE, hold=True)
    assert_names_resolve(rig, job, ["cpu-0", "cpu-1", "cpu-2"])
    job.finish()
    assert rig.cloud.of("cpu-0").startup.stderr.endswith("slurmhelper: slurmd runs as cpu-0\n")
    assert "different slurm.conf" not in rig.controller.sh("journalctl -u slurmctld")
    delete(rig, "cpu-[1-2]")


def test_the_sites_prologs_and_policy_hold_on_our_nodes_in_its_own_partition(rig):
    job = rig.submit("-C cloud", "srun printenv SITE; ls /tmp/prolog-$SLURM_JOB_ID")
    assert job.finish() == ["yes", f"/tmp/prolog-{job.id}"]
    assert job.field("%P %N %k") == "batch cpu-0 seen by the site"
    assert (rig.home / f"controller-prolog-{job.id}").exists()
    assert rig.controller.sh("sinfo -h -p cpu -o %l") == "1:30:00"
    done = rig.as_alice("srun -p cpu printenv SLURMD_NODENAME")
    assert done.stdout == "cpu-0\n", done.stderr


def test_a_gpu_job_runs_under_its_partitions_qos(rig):
    assert rig.submit("-p gpu --gres=gpu:2", "printenv CUDA_VISIBLE_DEVICES").finish() == ["0,1"]
    assert "QoS=gpu" in rig.controller.sh("scontrol show partition gpu")
    delete(rig, "gpu-0")


def test_the_npu_example_finds_its_master_and_its_rank_table_on_both_nodes(rig):
    torchrun = """echo $SLURMD_NODENAME $ASCEND_VISIBLE_DEVICES "$@"
        cp "$RANK_TABLE_FILE" /home/table-$SLURMD_NODENAME"""
    job = example(rig, "npu", "torchrun", torchrun, "--gres=npu:hccs1:4")
    job.finish()
    nodes = [rig.cloud.of(node) for node in ("npu-0", "npu-1")]
    assert sorted(job.output.splitlines()) == [
        f"npu-{n} 4,5,6,7 --nnodes=2 --node-rank={n} --nproc-per-node=4 "
        f"--master-addr={nodes[0].address} --master-port={20000 + job.id} train.py"
        for n in range(2)
    ]
    servers = [
        {
            "server_id": node.address,
            "host_ip": node.address,
            "device": [
                {"device_id": f"{n}", "device_ip": f"10.0.{node.number}.{n}", "rank_id": f"{rank}"}
                for rank, n in enumerate(range(4, 8), first)
            ],
        }
        for node, first in zip(nodes, (0, 4), strict=True)
    ]
    table = {"version": "1.0", "status": "completed", "server_count": "2", "server_list": servers}
    assert [json.loads((rig.home / f"table-{n.node}").read_text()) for n in nodes] == [table] * 2


def test_the_runtimes_numbers_skip_devices_that_a_cgroup_hides(rig):
    """systemd's device filter on slurmd stands in for ConstrainDevices. It lets /dev/null by."""
    script = """say='echo $SLURMD_NODENAME $ASCEND_RT_VISIBLE_DEVICES $ASCEND_VISIBLE_DEVICES'
        srun sh -c "$say" | sort
        ASCEND_RT_VISIBLE_DEVICES=5 srun sh -c "$say" | sort"""
    rig.cloud.of("npu-1").machine.sh("""
        for n in 0 1 2 3; do rm /dev/davinci$n; mknod /dev/davinci$n c 240 $n; done
        systemctl set-property --runtime slurmd DevicePolicy=closed
    """)
    assert rig.submit("--gres=npu:hccs1:2 -p npu -N2", script).finish() == [
        *("npu-0 4,5 4,5", "npu-1 0,1 4,5"),
        *("npu-0 5 5", "npu-1 1 5"),
    ]
    delete(rig, "npu-1")


def test_npu_jobs_share_a_node_see_their_own_ring_and_show_in_sacct(rig):
    script = "printenv ASCEND_RT_VISIBLE_DEVICES; srun printenv ASCEND_VISIBLE_DEVICES SITE"
    jobs = [rig.submit("--gres=npu:4 -p npu", script, hold=True) for _ in range(2)]
    assert [job.runs().field("%T") for job in jobs] == ["RUNNING"] * 2
    rings = ["0,1,2,3", "4,5,6,7"]
    assert sorted(job.finish() for job in jobs) == [[ring, ring, "yes"] for ring in rings]
    used = f"sacct -nXP -j {jobs[0].id} -o AllocTRES"
    until(lambda: "gres/npu=4" in rig.controller.sh(used), "the NPUs in sacct")
    delete(rig, "npu-0")


def test_a_tpu_job_has_its_slice_which_goes_with_it(rig):
    """It is the shipped example, on an image without Python."""
    python = """for name in $(echo $TPU_WORKER_HOSTNAMES | tr , ' '); do
            found="$found $(getent hosts $name | awk '{ print $2 }')"
        done
        echo $SLURM_PROCID of $SLURM_NTASKS is $TPU_WORKER_ID among $found $SITE "$@"
    """
    job = example(rig, "tpu", "python3", python)
    job.finish()
    expected = [f"{n} of 2 is {n} among tpu-0 tpu-1 yes train.py" for n in range(2)]
    assert sorted(job.output.splitlines()) == expected
    until(lambda: not rig.cloud.of("tpu-0") and not rig.cloud.of("tpu-1"), "the slice to go")


def test_a_later_apply_reaches_a_running_node_and_spares_its_job(rig):
    job = rig.submit("-p cpu -w cpu-0", hold=True).runs()
    nodesets = rig.nodesets | {"cpu": rig.nodesets["cpu"] | {"max_dynamic_node_count": 4}}
    del nodesets["gpu"]
    rig.configure(rig.config | {"nodesets": nodesets})
    rig.controller.sh("slurmhelper apply --yes")
    assert rig.controller.sh("sinfo -h -o %R | sort -u | xargs") == "batch cpu npu tpu"

    node = rig.cloud.of("cpu-0").machine
    until(lambda: "cpu-[0-3]" in node.sh("cat /run/slurm/conf/slurmhelper.conf"), "the new files")
    assert job.field("%T") == "RUNNING"
    job.finish()
    wide = rig.submit("-p cpu -N2 -w cpu-[0,3]", RESOLVE, hold=True)
    assert_names_resolve(rig, wide, ["cpu-0", "cpu-3"])
    wide.finish()


def test_a_job_saves_its_work_during_the_shutdown_that_is_googles_notice(rig):
    script = "trap 'sleep 2; scontrol ping >>/home/saved; exit 0' TERM; set +e"
    job = rig.submit("-p cpu -w cpu-0 --requeue", script, hold=True).runs()
    doomed = rig.cloud.of("cpu-0")
    doomed.metadata |= NOTICES["gce"]
    doomed.machine.run("systemctl exit")  # A container's poweroff.
    until(lambda: job.field("%T") == "PENDING", "the requeue")
    assert (rig.home / "saved").read_text() == "Slurmctld(primary) at controller is UP\n"
    assert "preempted" in rig.controller.sh("slurmhelper history cpu-0")


def test_provider_test_boots_an_image_and_runs_a_job_on_it(rig):
    said = rig.controller.sh("slurmhelper provider test npu --boot")
    assert "The job has run" in said
    assert not rig.cloud.of("npu-1")
    assert " NodeAddr=npu-1 " in rig.controller.sh("scontrol show node npu-1")


def test_a_start_up_that_fails_says_why(rig):
    rig.cloud.images["npu"] = ("redfish", lambda _: None)  # An image without the driver.
    rig.controller.sh("scontrol update NodeName=npu-0 State=power_up")
    startup = until(lambda: rig.cloud.of("npu-0") and rig.cloud.of("npu-0").startup, "its end", 180)
    assert startup.returncode == 1
    assert "/dev/davinci0" in startup.stderr
    assert startup.stderr.endswith("slurmhelper: failed while starting slurmd\n")
    # Whatever was missing, such as slurmctld itself, it is tried again.
    with_devices("/dev/davinci", 8)(rig.cloud.of("npu-0").machine)
    until(lambda: rig.status()["npu-0"]["state"] == "ACTIVE", "slurmd to start after all")
