"""docs/install.md, followed on a cluster that is already in use, under a real systemd."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.guard.plugin import unguarded
from tests.harness.waiting import until

CHECKOUT = Path(__file__).parents[2]
SLURM_CONF = """\
ClusterName=site
SlurmctldHost=controller(127.0.0.1)
SlurmUser=slurm
SlurmdUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmdSpoolDir=/var/lib/slurmhelper/spool-%n
SlurmdPidFile=/var/lib/slurmhelper/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
PrologSlurmctld=/etc/slurm/site-prolog
JobSubmitPlugins=lua
NodeName=own1 NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=1
PartitionName=own Nodes=own1 Default=YES
"""
JOB_SUBMIT = """\
function slurm_job_submit(job) job.comment = "seen by the site"; return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""
CONFIG = """\
cluster: site
mqtt:
  url: mqtt://127.0.0.1
  username: slurmhelper
  password_file: /run/credentials/slurmhelper.service/slurmhelper.mqtt-password
nodesets:
  cpu: {cpus: 2, memory: 1G, max_dynamic_node_count: 2}
  npu: {cpus: 8, memory: 1G, max_dynamic_node_count: 1, accelerator: {kind: npu}}
"""
# The daemon is to be found hung soon, and Python is to find the root's compiled modules.
DROP_IN = "[Service]\nWatchdogSec=10\nLimitCORE=0\n"
ENVIRONMENT = ("PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PYTHONPYCACHEPREFIX=/var/cache/python")


class Machine:
    def __init__(self, pid):
        self._enter = ("nsenter", "--target", str(pid), "--all", "env", "-i", *ENVIRONMENT)

    def sh(self, script, stdin="", check=True):
        argv = (*self._enter, "sh", "-ec", script)
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=150)
        assert not check or done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, text):
        self.sh(f"mkdir -p {Path(path).parent}; cat >{path}", text)

    def unit(self, key):
        return self.sh(f"systemctl show slurmhelper --value -p {key}")

    def journal(self, options=""):
        return self.sh(f"journalctl -u slurmhelper -o cat {options}")

    def submit(self, options):
        as_slurm = "setpriv --reuid slurm --regid slurm --init-groups"
        return self.sh(f"{as_slurm} sbatch --parsable -o /dev/null {options}")

    def reaches(self, job, state):
        until(lambda: self.sh(f"squeue -h -t all -j {job} -o %T") == state, f"job {job} {state}")

    def follow(self, heading):
        """Runs the shell commands under this heading of the installation guide."""
        guide = (CHECKOUT / "docs/install.md").read_text()
        section = next(part for part in guide.split("\n## ") if part.startswith(heading))
        script = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", section))
        return self.sh(re.sub(r".*/pip install.*", "", script))  # There is no network.


@pytest.fixture
def machine(tmp_path):
    mounts = [each for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    able = os.getuid() == 0 and mounts and os.access(mounts[0].mountpoint, os.W_OK)
    if not os.environ.get("CI") and not (able and shutil.which("debootstrap")):
        pytest.skip("booting systemd needs root, debootstrap and a writable cgroup2")
    prepare = [CHECKOUT / "scripts/in-slurm-root", "24.11", "true"]
    subprocess.run(prepare, env=unguarded(os.environ), check=True)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    ours = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())[1]
    (cgroup := Path(mounts[0].mountpoint, ours, f"slurmhelper-test-{os.getpid()}")).mkdir()
    script = Path(__file__).with_name("boot-systemd")
    argv = [script, cache / "slurmhelper/roots/trixie", tmp_path, cgroup]
    process = psutil.Popen(argv, stdin=subprocess.DEVNULL)

    def booted():
        assert process.poll() is None
        return [each.pid for each in process.children() if each.name() == "systemd"]

    try:
        made = Machine(until(booted, "systemd")[0])
        until(lambda: made.sh("systemctl is-system-running", check=False) == "running", "the boot")
        yield made
        print(made.sh("journalctl -n 80"))
    finally:
        process.kill()
        process.wait()
        until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the machine's end")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


def start_the_sites_cluster(machine):
    machine.write("/etc/slurm/slurm.conf", SLURM_CONF)
    machine.write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n")
    machine.write("/etc/slurm/job_submit.lua", JOB_SUBMIT)
    machine.write("/etc/slurm/site-prolog", "#!/bin/sh\necho $SLURM_JOB_ID >>/tmp/prologs\n")
    machine.write("/etc/mosquitto/conf.d/site.conf", "password_file /etc/mosquitto/passwords\n")
    machine.write("/etc/credstore/slurmhelper.mqtt-password", "only root reads this\n")
    machine.sh("""
        chmod 700 /etc/credstore
        chmod 755 /etc/slurm/site-prolog
        install -d -o slurm -g slurm /var/lib/slurmhelper
        mosquitto_passwd -c -b /etc/mosquitto/passwords slurmhelper 'only root reads this'
        chown mosquitto /etc/mosquitto/passwords
        systemctl start systemd-journald
        systemctl start munge mosquitto slurmctld
        systemd-run --uid slurm slurmd -D -N own1
    """)


def install(machine):
    # The guide's first step needs the network, so the root's environment stands in for it.
    machine.sh(f"""
        mkdir -p /opt/slurmhelper/share
        ln -s /opt/venv/bin /opt/slurmhelper/bin
        ln -s /checkout /opt/slurmhelper/share/slurmhelper
        ln -s /opt/slurmhelper/bin/slurmhelper /usr/local/bin/
        /opt/venv/bin/python -m compileall -fq /checkout/slurmhelper
        systemctl set-environment {ENVIRONMENT[1]}
    """)
    machine.follow("2.")
    machine.write("/etc/slurmhelper/slurmhelper.yaml", CONFIG)
    steps = re.findall(r"(?m)^  (\S+): +(.*)", machine.follow("3."))
    assert [name for name, _ in steps] == ["slurm.conf", "gres.conf", "job_submit.lua"]
    for name, line in steps:
        machine.sh(f"cat >>/etc/slurm/{name}", f"{line}\n")
    machine.write("/etc/systemd/system/slurmhelper.service.d/test.conf", DROP_IN)
    machine.follow("4.")


@pytest.mark.timeout(900)
def test_the_shipped_units_serve_a_cluster_from_installation_to_removal(machine):
    start_the_sites_cluster(machine)
    install(machine)
    assert (machine.unit("ActiveState"), machine.unit("User")) == ("active", "slurm")
    units = "/etc/systemd/system/slurmhelper.service /etc/systemd/system/slurmhelper.socket"
    machine.sh(f"systemd-analyze verify --man=no --recursive-errors=no {units}")
    print(machine.sh("systemd-analyze security --threshold=20 slurmhelper").splitlines()[-1])
    until(lambda: "connected to the broker" in machine.journal(), "the credential to be used")
    assert "0 errors, 0 warnings" in machine.sh("slurmhelper doctor")

    # A first dynamic node, with the site's own node, prolog and filter still at work.
    machine.reaches(machine.submit("--wrap true"), "COMPLETED")
    job = machine.submit("-p cpu --exclusive --wrap 'sleep 900'")
    machine.reaches(job, "RUNNING")
    assert machine.sh(f"squeue -h -j {job} -o %k") == "seen by the site"
    assert job in machine.sh("cat /tmp/prologs").split()
    until(lambda: machine.unit("StatusText") == "2 unprovisioned, 1 active", "the status line")

    machine.sh("systemctl reload slurmhelper")
    machine.write("/etc/slurmhelper/slurmhelper.yaml", f"{CONFIG}typo: 1\n")
    machine.sh("! systemctl reload slurmhelper")
    machine.write("/etc/slurmhelper/slurmhelper.yaml", CONFIG)
    until(lambda: "line 9: typo: unknown key" in machine.journal("-p warning"), "a warning")

    # The watchdog leaves a sound daemon alone for longer than its limit, and replaces a hung one.
    began = int(machine.unit("ExecMainStartTimestampMonotonic")) / 1e6
    until(lambda: time.monotonic() > began + 15, "the watchdog's limit to have passed")
    assert machine.unit("NRestarts") == "0"
    machine.sh(f"kill -STOP {machine.unit('MainPID')}")
    until(lambda: machine.unit("NRestarts") == "1", "a restart")
    assert "Watchdog timeout" in machine.journal()
    assert "The gate is lifted" in machine.journal()
    machine.reaches(machine.submit("-p cpu --exclusive --wrap true"), "COMPLETED")
    assert "hook=resume nodes=cpu-1" in machine.journal()
    assert machine.sh(f"squeue -h -j {job} -o %T") == "RUNNING"

    # A hook that finds no daemon waits in systemd's socket.
    machine.sh("systemctl stop slurmhelper.service; /etc/slurm/slurmhelper/hooks/resume queued-1")
    until(lambda: "nodes=queued-1" in machine.journal(), "the queued hook")
    assert "hook received" not in machine.journal("-p warning")

    machine.follow("Upgrade")
    machine.follow("4.")
    machine.reaches(job, "RUNNING")
    assert "0 errors" in machine.sh("slurmhelper doctor")

    machine.sh(f"scancel {job}")
    machine.follow("Removal")
    assert machine.sh("sinfo -h -o %N") == "own1"
    assert json.loads(machine.sh("systemctl list-unit-files -o json 'slurmhelper*' || true")) == []
    machine.reaches(machine.submit("--wrap true"), "COMPLETED")
