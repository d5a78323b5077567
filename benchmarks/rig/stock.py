"""The baseline: the same lab and nodes, with Slurm's default power saving and shell hooks."""

import contextlib
import re
import signal

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.machine import require
from slurmhelper.site.reading.site import FIRST_FILE
from tests.harness.labs import temporary_lab

DETACH = "exec </dev/null >/dev/null 2>&1"  # Slurm gives a hook no standard descriptors.
KEPT_KEYS = ("NodeName=", "PrivateData=", "JobSubmitPlugins=", "GresTypes=")


@contextlib.contextmanager
def stock_lab(*, boot_time, power_down_prolog=False, **nodesets):
    """A node for which DIR/broken-NAME exists fails to boot."""
    with temporary_lab(daemon=False, **nodesets) as cluster:
        folder, slurmd = cluster.folder, require("slurmd")
        setup = "".join(line + "\n" for line in ("#!/bin/sh", DETACH, f". {folder}/env"))
        hooks = {
            "ResumeProgram": f"""for node in $(scontrol show hostnames "$1"); do
                [ -e {folder}/broken-$node ] || setsid -f sh -c "sleep {boot_time};
                exec {slurmd} -D -b -N $node -d {slurmd.with_name("slurmstepd")}"; done""",
            "SuspendProgram": f"""for node in $(scontrol show hostnames "$1"); do
                kill "$(cat {cluster.layout.spool}/$node.pid)"; done""",
        }
        if power_down_prolog:
            # 22.05 needs the node to be POWERING_UP first, or the order is lost.
            hooks["PrologSlurmctld"] = """nodes=$SLURM_JOB_NODELIST
                while scontrol show node "$nodes" | grep -q POWERED_DOWN; do sleep 0.1; done
                scontrol update NodeName="$nodes" State=power_down"""
        lines = [f"Include {cluster.layout.etc}/site.conf"]
        for key, body in hooks.items():
            (folder / key).write_text(f"{setup}{body}\n")
            (folder / key).chmod(0o755)
            lines.append(f"{key}={folder / key}")
        ours = (cluster.layout.etc / name for name in (FIRST_FILE, "slurmhelper.conf"))
        for line in "".join(path.read_text() for path in ours).splitlines():
            if line.startswith(KEPT_KEYS):
                lines.append(line)
            elif line.startswith("PartitionName="):
                lines.append(re.sub(r" (Resume|Suspend)Timeout=\d+", "", line))
            elif "cloud_reg_addrs" in line:
                lines.append("SlurmctldParameters=cloud_reg_addrs")
        cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
        cluster.layout.slurm_conf.write_text("\n".join(lines) + "\n")
        cluster.lab.start(Part.SLURMCTLD)
        yield cluster
