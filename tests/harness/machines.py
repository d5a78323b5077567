"""Hosts that boot a real systemd from a Debian root, each in namespaces of its own."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.guard.plugin import unguarded
from tests.harness.waiting import until

CHECKOUT = Path(__file__).parents[2]
# Python is to find the root's compiled modules.
ENVIRONMENT = ("PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PYTHONPYCACHEPREFIX=/var/cache/python")
SUITES = {"22.05": "bookworm", "24.11": "trixie", "26.05": "forky"}
_numbers = itertools.count()


def _cgroup2():
    mounts = (each for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2")
    return next((each.mountpoint for each in mounts if os.access(each.mountpoint, os.W_OK)), None)


def cache():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slurmhelper"


@functools.cache
def root_with(release):
    """Skips the test where hosts cannot be made, but never in CI."""
    able = os.getuid() == 0 and _cgroup2() and shutil.which("debootstrap") and shutil.which("ip")
    if not able and not os.environ.get("CI"):
        pytest.skip("separate hosts need root, debootstrap, iproute2 and a writable cgroup2")
    prepare = [CHECKOUT / "scripts/in-slurm-root", release, "true"]
    subprocess.run(prepare, env=unguarded(os.environ), check=True)
    return cache() / "roots" / SUITES[release]


def blocks(page, heading, language):
    """The code that the manual has under that heading."""
    sections = (CHECKOUT / "docs" / page).read_text().split("\n## ")
    section = next(each for each in sections if each.startswith(heading))
    return list(map(textwrap.dedent, re.findall(rf"(?s)```{language}\n(.*?)```", section)))


class Machine:
    def __init__(self, name, pid):
        self.name, self.pid = name, pid
        self.enter = ("nsenter", "--target", str(pid), "--all", "env", "-i", *ENVIRONMENT)

    def run(self, script, stdin=""):
        argv = (*self.enter, "sh", "-ec", script)
        return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=240)

    def sh(self, script, stdin="", check=True):
        done = self.run(script, stdin)
        assert not check or done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, text, mode=644):
        self.sh(f"mkdir -p {Path(path).parent}; cat >{path}; chmod {mode} {path}", text)

    def unit(self, key):
        return self.sh(f"systemctl show slurmhelper --value -p {key}")

    def journal(self, options=""):
        return self.sh(f"journalctl -u slurmhelper -o cat {options}")

    def follow(self, heading, stdin=""):
        """Runs the shell commands under this heading of the installation guide."""
        script = "\n".join(blocks("install.md", heading, "sh"))
        return self.sh(re.sub(r".*(/pip install|-m venv).*", "", script), stdin)  # No network.

    def install_package(self):
        """The root's environment stands in for what the guide's pip would install."""
        self.sh(f"""
            mkdir -p /opt/slurmhelper/share
            ln -s /opt/venv/bin /opt/slurmhelper/bin
            ln -s /checkout /opt/slurmhelper/share/slurmhelper
            /opt/venv/bin/python -m compileall -fq /checkout/slurmhelper
            systemctl set-environment {ENVIRONMENT[1]}
        """)
        self.follow("1.")


@contextlib.contextmanager
def booted(root, name, *, checkout="", home=""):
    """Only with `checkout` does it have slurmhelper. `home` is a folder that hosts share."""
    ours = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())[1]
    (cgroup := Path(_cgroup2(), ours, f"slurmhelper-test-{os.getpid()}-{next(_numbers)}")).mkdir()
    scratch = tempfile.mkdtemp(prefix="sh-host-")
    argv = [Path(__file__).with_name("boot-systemd"), root, scratch, cgroup, name, checkout, home]
    process = psutil.Popen(argv, stdin=subprocess.DEVNULL)

    def systemd():
        assert process.poll() is None
        return [each.pid for each in process.children() if each.name() == "systemd"]

    try:
        made = Machine(name, until(systemd, "systemd")[0])
        until(lambda: made.sh("systemctl is-system-running", check=False) == "running", "the boot")
        made.sh("systemctl start systemd-journald")
        try:
            yield made
        except BaseException:
            print(f"--- {name}\n{made.sh('journalctl -o cat -n 60')}")
            raise
    finally:
        process.kill()
        process.wait()
        until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the machine's end")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
        os.rmdir(scratch)
