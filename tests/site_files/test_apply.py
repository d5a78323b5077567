"""`apply`, on a running cluster."""

import contextlib
import re
import signal
import subprocess

import psutil
import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness import npus
from tests.harness.cluster import CPU, GPU, NPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = [pytest.mark.slurm, pytest.mark.long]


FILTER = """\
function slurm_job_submit(job) job.comment = "seen by the site"; return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


def set_keys(cluster, nodeset, **keys):
    cluster.edit(lambda config: config["nodesets"][nodeset].update(keys))


def files(cluster):
    folders = (cluster.layout.etc, cluster.layout.rendered)
    paths = [path for folder in folders for path in folder.rglob("*")]
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}


def nodes(cluster):
    return sorted(set(cluster.run("sinfo", "-hN", "-o", "%N").stdout.split()))


def started_at(cluster):
    shown = cluster.run("scontrol", "show", "config").stdout.splitlines()
    return cluster.lab.pid("slurmctld"), next(line for line in shown if "BOOT_TIME" in line)


def in_background(cluster, *options):
    argv = ["slurmhelper", "apply", "--yes", *options]
    return subprocess.Popen(argv, env=cluster.env, stderr=subprocess.PIPE, text=True)


def read_until(process, words):
    assert any(words in line for line in process.stderr), f"it never said {words!r}"


def test_it_shows_asks_keeps_a_backup_and_has_nothing_to_do_the_second_time(lab):
    cluster = lab(cpu=dynamic(CPU))
    set_keys(cluster, "cpu", static_node_count=1, features=["ib"])
    set_keys(
        cluster, "cpu", node_options={"MemSpecLimit": 24}, partition_options={"maxtime": "1-0"}
    )
    before, earlier = files(cluster), (cluster.layout.etc / "slurmhelper.conf").read_text()
    assert "+NodeName=cpu-[0-1] " in cluster.cli("apply", "--dry-run").stdout
    assert cluster.cli("apply", stdin="n\n", check=False).returncode == 1
    assert "--yes" in cluster.cli("apply", check=False).stderr
    assert (files(cluster), nodes(cluster), cluster.entry("cpu-1")) == (before, ["cpu-0"], None)

    cluster.cli("apply", stdin="y\n")
    (backup,) = (cluster.layout.rendered / "backups").rglob("slurmhelper.conf")
    assert backup.read_text() == earlier
    cluster.reaches("cpu-0", "ACTIVE")
    job = cluster.sbatch("-N2", "-C", "ib", "--exclusive").reaches("COMPLETED")
    assert (job.field("%l"), cluster.slurm_node("cpu-1")["MemSpecLimit"]) == ("1-00:00:00", "24")

    after, since = files(cluster), started_at(cluster)
    assert cluster.cli("apply").stdout == "Nothing to change.\n"
    assert (files(cluster), started_at(cluster)) == (after, since)
    assert len(cluster.events("cluster.reloaded")) == 1
    assert "0 errors, 0 warnings" in cluster.cli("doctor").stdout


def test_a_change_for_the_daemon_alone_leaves_slurmctld_be(lab):
    cluster = lab(cpu=dynamic(CPU))
    since = started_at(cluster)
    set_keys(cluster, "cpu", cooldown=7)
    assert "slurmctld" not in cluster.cli("apply", "--yes").stdout
    assert (cluster.event("cluster.reloaded")["data"]["render"], started_at(cluster)) == (
        False,
        since,
    )


def test_the_sites_own_later_changes_are_merged_and_brought_into_force(lab):
    cluster = lab(npu=dynamic(NPU))
    with cluster.layout.slurm_conf.open("a") as file:
        file.write("Licenses=matlab:2")  # After our Include, and with no line end.
    cluster.cli("apply", "--yes")
    assert len(npus.place(npus.submit(cluster, 2, "-L", "matlab", hold=False))[1]) == 2
    with (cluster.layout.etc / "site.conf").open("a") as file:
        file.write("MaxArraySize=7\n")
    cluster.cli("apply", "--yes")
    assert (
        "= 7\n"
        in cluster.run("scontrol", "show", "config").stdout.partition("MaxArraySize")[2][:30]
    )


def test_a_later_edit_counts_without_apply_or_is_reported_until_apply(lab):
    conf = "PrivateData=jobs\nPartitionName=batch MaxTime=60"
    cluster = lab(cpu=dynamic(CPU, partitions=["batch"]), site=lambda _: SiteFiles(conf))
    theirs = cluster.layout.etc / "site.conf"
    theirs.write_text(theirs.read_text().replace("Data=jobs", "Data=jobs,usage"))
    cluster.restart("slurmctld")
    assert re.search("PrivateData .*usage", cluster.run("scontrol", "show", "config").stdout)
    cluster.sbatch().reaches("COMPLETED")
    assert "slurm.conf" not in cluster.ask("health")["problems"]

    theirs.write_text(theirs.read_text().replace("MaxTime=60", "MaxTime=5"))
    until(lambda: "run `slurmhelper apply`" in cluster.cli("status").stderr, "status to say so")
    cluster.cli("apply", "--yes")
    assert cluster.run("sinfo", "-h", "-p", "cpu", "-o", "%l").stdout == "5:00\n"
    assert "0 errors, 0 warnings" in cluster.cli("doctor").stdout


def test_running_and_booting_jobs_survive_new_nodesets(lab):
    cluster = lab(cpu=dynamic(CPU, 2), tpu=dynamic(TPU, 2), boot_time=12)
    running = cluster.sbatch("--exclusive", "--no-requeue", hold=True).runs()
    booting = [cluster.sbatch("--no-requeue", *how) for how in (["-p", "tpu", "-N2"], [])]
    until(lambda: all(cluster.entry(node)["instance_id"] for node in ("cpu-1", "tpu-0")), "boots")
    port = cluster.layout.spare_ports[0]
    cluster.edit(lambda config: config["nodesets"].update(a=dynamic(GPU, first_port=port)))
    cluster.cli("apply", "--yes")
    # It sorts first, so it has the place in Slurm's tables that the exclusive job's node had.
    new = cluster.sbatch("-p", "a", "--gres=gpu:1", "--exclusive")
    for job in (*booting, new):
        assert job.reaches("COMPLETED").starts == 1
    assert running.finish().starts == 1


def test_a_removed_node_is_emptied_and_deleted_before_slurm_loses_it(lab):
    cluster = lab(cpu=dynamic(CPU), old=dynamic(CPU, 3), boot_time=8)
    running = cluster.sbatch("-p", "old", "--exclusive", "--no-requeue", hold=True).runs()
    booting = cluster.sbatch("-p", "old", "--no-requeue", hold=True).reaches("CONFIGURING")
    waiting = cluster.sbatch("-p", "old", "--hold")
    cluster.edit(lambda config: config["nodesets"].pop("old"))
    with in_background(cluster, "--allow-loss") as apply:
        read_until(apply, f"the waiting jobs {waiting.id} would be lost")
        read_until(apply, f"waiting for jobs {running.id}, {booting.id} to end")
        assert "another `slurmhelper apply`" in cluster.cli("apply", "-y", check=False).stderr
        booting.runs().finish()
        cluster.moved("old-1", None)
        assert (running.state, "old-0" in nodes(cluster)) == ("RUNNING", True)
        running.release()
        assert apply.wait() == 0, apply.stderr.read()
    assert (running.state, nodes(cluster), cluster.slurmds()) == ("COMPLETED", ["cpu-0"], {})


def test_all_that_would_be_lost_is_named_and_needs_a_flag_of_its_own(lab):
    cpu = dynamic(CPU, 4, partitions=["any"], features=["ib"])
    cluster = lab(cpu=cpu, kept=static(CPU), gpu=dynamic(GPU, cpus=4, memory="8G"))
    cluster.reaches("kept-0", "ACTIVE")
    cluster.cli("node", "stop", "kept-0", "--wait")
    reservations = {"whole": "Nodes=cpu-3", "half": "Nodes=cpu-[1-2]", "safe": "Nodes=cpu-0"}
    reservations["tied"] = "NodeCnt=1 PartitionName=any"
    for day, (name, keys) in enumerate(reservations.items(), 1):
        when = (f"StartTime=now+{day}days", "Duration=60", "Users=root", *keys.split())
        cluster.run("scontrol", "create", "reservation", f"ReservationName={name}", *when)
    many = [cluster.sbatch("-p", "any", "--hold").id for _ in range(12)]
    asked = (["-w", "cpu-2"], ["-C", "ib"], ["-N3"], ["-N2"])
    named, choosy, wide, safe = (cluster.sbatch("-p", "cpu", "--hold", *each) for each in asked)
    set_keys(cluster, "cpu", max_dynamic_node_count=2, partitions=[], features=[])
    set_keys(cluster, "kept", static_node_count=0)
    asked = (["--mem=5G"], ["-c4"], ["--gres=gpu:2"], ["--mem=1500", "-c2", "--gres=gpu"], [])
    *large, _, _ = (cluster.sbatch("-p", "gpu", "--hold", *each).id for each in asked)
    set_keys(cluster, "gpu", cpus=2, memory="2G", accelerator={"kind": "gpu", "count": 1})
    cluster.run("scontrol", "update", "PartitionName=cpu", "State=DOWN", "MaxTime=9")
    before = files(cluster)

    said = cluster.cli("apply", "--yes", check=False)
    assert (said.returncode, files(cluster)) == (1, before)
    assert cluster.state("kept-0") == "SUSPENDED"
    listed = re.findall(r"waiting jobs ([0-9, ]+) would be lost", said.stderr)
    lost = {*many, *large, named.id, choosy.id, wide.id}
    assert set(map(int, ", ".join(listed).split(", "))) == lost
    settings = re.findall(r"partition (\w+) would lose (\S+),", said.stderr)
    assert settings == [("cpu", "State=DOWN"), ("cpu", "MaxTime=00:09:00")]
    assert set(re.findall(r"the reservation (\w+) would", said.stderr)) == {"whole", "half", "tied"}
    assert "half would lose cpu-2 of its 2 nodes" in said.stderr
    assert "the disks of the stopped nodes kept-0" in said.stderr

    assert "the reservation whole" in cluster.cli("apply", "--yes", "--allow-loss").stderr
    left = cluster.run("scontrol", "show", "reservation").stdout
    assert ("=safe" in left, "=whole" in left, safe.state) == (True, False, "PENDING")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nodes_stay_if_it_is_ended_while_it_waits_for_their_jobs(lab, how):
    cluster = lab(cpu=dynamic(CPU, 3))
    job = cluster.sbatch("-w", "cpu-1", "--no-requeue", hold=True).runs()
    set_keys(cluster, "cpu", max_dynamic_node_count=1)
    before = files(cluster)
    with in_background(cluster) as apply:
        cluster.moved("cpu-2", None)
        apply.send_signal(how)
    assert files(cluster) == before
    cluster.sbatch("-N3").reaches("COMPLETED")
    job.finish()


def test_ctrl_c_after_the_files_are_written_puts_everything_back(lab):
    cluster = lab(cpu=dynamic(CPU))
    job = cluster.sbatch("--no-requeue", hold=True).runs()
    set_keys(cluster, "cpu", max_dynamic_node_count=2, accelerator={"kind": "gpu", "count": 1})
    before = files(cluster)
    with in_background(cluster) as apply:
        read_until(apply, "ing slurmctld.")
        apply.send_signal(signal.SIGINT)
        read_until(apply, "Putting the earlier files back")
        apply.send_signal(signal.SIGINT)
        assert (apply.wait(), "as it was before" in apply.stderr.read()) == (1, True)
    assert (files(cluster), nodes(cluster), cluster.entry("cpu-1")) == (before, ["cpu-0"], None)
    job.finish()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("job_submit.lua", "function oops(", "job_submit.lua:"),
        ("job_submit.lua", "return slurm.ERROR", "returned -1 on load"),
        ("site.conf", "NoSuchKey=1", "NoSuchKey"),
        ("site.conf", "PartitionName=x Nodes=nowhere", "nowhere"),
        ("gres.conf", "NodeName=x Nmae=gpu", "Nmae"),
    ],
)
def test_what_slurm_would_not_read_is_refused_before_it_is_in_force(lab, name, text, words):
    cluster = lab(npu=dynamic(NPU), daemon=False)
    with (cluster.layout.etc / name).open("a") as file:
        file.write(f"{text}\n")
    before, pid = files(cluster), cluster.lab.pid("slurmctld")
    said = cluster.cli("apply", "--yes", check=False)
    assert (said.returncode, words in said.stderr) == (2, True), said.stderr
    assert (files(cluster), cluster.lab.pid("slurmctld")) == (before, pid)


def test_a_slurmctld_that_dies_of_what_the_trial_could_not_show_is_brought_back(lab):
    # This filter fails only in the real slurmctld, and only with the new nodeset.
    def site(layout):
        fatal = f"""
            local ours = io.open("{layout.etc}/slurmhelper.conf"):read("*a")
            assert(not ours:find("PartitionName=more"))"""
        return SiteFiles("JobSubmitPlugins=lua", job_submit=FILTER + fatal)

    cluster = lab(cpu=dynamic(CPU), site=site)
    job = cluster.sbatch("--no-requeue", hold=True).runs()
    cluster.edit(lambda config: config["nodesets"].update(more=dynamic(CPU)))
    before = files(cluster)
    said = cluster.cli("apply", "--yes", check=False)
    assert (said.returncode, "as it was before" in said.stderr) == (1, True), said.stderr
    assert (files(cluster), nodes(cluster), cluster.entry("more-0")) == (before, ["cpu-0"], None)
    job.finish()


def test_a_hang_up_during_the_trial_leaves_no_process(lab):
    cluster = lab(npu=dynamic(NPU), daemon=False)
    with (cluster.layout.etc / "job_submit.lua").open("a") as file:
        file.write('os.execute("sleep 600")\n')
    with in_background(cluster) as apply:
        below = psutil.Process(apply.pid).children
        until(lambda: any(each.name() == "sleep" for each in below(True)), "the trial")
        started = below(True)
        assert {"slurmctld", "munged"} <= {each.name() for each in started}
        apply.send_signal(signal.SIGHUP)
    until(lambda: not any(map(is_alive, started)), "its processes to end")


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_partition_does_not_go_under_a_running_job(lab):
    cluster = lab(cpu=dynamic(CPU, partitions=["any"]))
    job = cluster.sbatch("-p", "any", hold=True).runs()
    set_keys(cluster, "cpu", partitions=[])
    said = cluster.cli("apply", "-y", check=False)
    assert f"job {job.id} runs, and would be ended if any went" in said.stderr
    job.finish()
    cluster.cli("apply", "-y")
    assert cluster.run("sinfo", "-h", "-o", "%R").stdout == "cpu\n"


def test_another_select_type_is_not_sprung_on_running_jobs(lab):
    cluster = lab(cpu=dynamic(CPU), site=lambda _: SiteFiles("SelectType=select/linear"))
    job = cluster.sbatch(hold=True).runs()
    with (cluster.layout.etc / "site.conf").open("a") as file:
        file.write("SelectType=select/cons_tres\n")
    assert "breaks the jobs that run" in cluster.cli("apply", "-y", check=False).stderr
    job.finish()
    assert "restart every slurmd" in cluster.cli("apply", "--dry-run").stderr


def test_apply_takes_over_from_render_under_a_running_job(lab):
    cluster = lab(npu=static(NPU), daemon=False)
    etc, folder = cluster.layout.etc, cluster.folder / "managed"
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    for path in [*etc.glob("slurmhelper*"), etc / "gres.conf"]:
        path.unlink()
    (etc / "slurm.conf").write_text("Include site.conf\nJobSubmitPlugins=lua\n")
    (etc / "job_submit.lua").write_text(FILTER)
    said = cluster.cli("render", folder, "--slurm-conf", etc / "slurm.conf").stdout
    for name, line in (each.split(maxsplit=1) for each in said.splitlines()[2:]):
        with (etc / name.rstrip(":")).open("a") as file:
            file.write(f"{line}\n")
    cluster.lab.start(Part.SLURMCTLD)
    cluster.lab.start(Part.DAEMON)
    first = npus.submit(cluster, 4).runs()
    assert "0 errors, 0 warnings" in cluster.cli("doctor").stdout

    set_keys(cluster, "npu", static_node_count=0)
    said = cluster.cli("render", folder, check=False)
    assert (said.returncode, "npu-0 would leave Slurm" in said.stderr) == (1, True)
    set_keys(cluster, "npu", static_node_count=1)
    waiting = npus.submit(cluster, 1, "--hold", "--mem=900M", hold=False)
    set_keys(cluster, "npu", memory="800M")
    said = cluster.cli("render", folder, check=False)
    assert (said.returncode, f"jobs {waiting.id} would be lost" in said.stderr) == (1, True)
    cluster.run("scancel", str(waiting.id))
    set_keys(cluster, "npu", memory=NPU["memory"])

    cluster.cli("apply", "--yes")
    assert (etc / "slurm.conf").read_text().splitlines() == [
        "Include slurmhelper-first.conf",
        "Include site.conf",
        "JobSubmitPlugins=lua",
        "Include slurmhelper.conf",
    ]
    assert (etc / "gres.conf").read_text() == "Include slurmhelper-gres.conf\n"
    assert (etc / "job_submit.lua").read_text().partition("\n")[2] == FILTER
    second = npus.submit(cluster, 4).runs()
    assert (second.field("%k"), first.state) == ("seen by the site", "RUNNING")
    assert npus.in_one_ring(npus.place(first)[1])
    first.finish()
    second.finish()
    cluster.cli("node", "replace", "npu-0", "--wait")  # as the manual says for `local` nodes
    first, second = npus.submit(cluster, 4), npus.submit(cluster, 4)
    assert sorted(npus.place(first)[1] + npus.place(second)[1]) == list(range(8))
    assert cluster.cli("apply").stdout == "Nothing to change.\n"
    assert "0 errors, 0 warnings" in cluster.cli("doctor").stdout


def test_it_repairs_deleted_files_and_leaves_a_stopped_slurmctld_stopped(lab):
    cluster = lab(gpu=dynamic(GPU), daemon=False)
    before = files(cluster)
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    (cluster.layout.etc / "slurmhelper.conf").unlink()
    (cluster.layout.rendered / "hooks/resume").unlink()
    assert "take effect when it starts" in cluster.cli("apply", "--yes").stderr
    assert (before.items() - files(cluster).items(), cluster.lab.pid("slurmctld")) == (set(), None)


def test_a_node_with_an_instance_is_not_removed_without_the_daemon(lab):
    cluster = lab(cpu=static(CPU, 2))
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    set_keys(cluster, "cpu", static_node_count=1)
    assert "the daemon must run" in cluster.cli("apply", "--yes", check=False).stderr
    assert nodes(cluster) == ["cpu-0", "cpu-1"]
