import grp
import json
import os
import socket
import subprocess

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.site.render.launchers import interpreter
from tests.harness.cluster import CPU, dynamic

pytestmark = pytest.mark.slurm


CLIENT = """
import socket, sys
with socket.socket(socket.AF_UNIX) as s:
    s.connect(sys.argv[1]); s.sendall(sys.argv[2].encode() + b"\\n")
    print(next(line for line in s.makefile() if line.strip()))
"""


def raw(cluster, payload):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(cluster.layout.control_socket))
        connection.sendall(payload)
        connection.shutdown(socket.SHUT_WR)
        return json.loads(next(line for line in connection.makefile() if line.strip()))


def test_a_bad_message_gets_an_error_and_the_daemon_goes_on(lab):
    cluster = lab(cpu=dynamic(CPU))
    for payload, complaint in [
        (b"", "JSON object"),
        (b"\xff\xfe\x00\n", "JSON object"),
        (b"[1]\n", "JSON object"),
        (b"[" * 100_000 + b"\n", "JSON object"),
        (b'{"command": ["status"]}\n', "expected a command"),
        (b'{"command": "prolog", "job": "x", "nodes": "cpu-0"}\n', "job"),
        (b'{"command": "prolog", "job": 1, "nodes": "n[1-99999999]"}\n', "more than"),
        (b'{"command": "node", "action": "melt", "nodes": "cpu-0"}\n', "action"),
        (b"x" * 5_000_000 + b"\n", "larger than"),
    ]:
        reply = raw(cluster, payload)
        assert reply["ok"] is False
        assert complaint in reply["error"]
    with socket.socket(socket.AF_UNIX) as impatient:
        impatient.connect(str(cluster.layout.control_socket))
        impatient.shutdown(socket.SHUT_RD)
        impatient.sendall(b'{"command": "status"}\n')
    cluster.sbatch().reaches("COMPLETED")
    assert "socket.send" not in cluster.layout.log("daemon").read_text()


@pytest.mark.skipif(os.getuid() != 0, reason="acting as other users needs root")
def test_only_root_slurm_user_and_the_admin_group_can_change_anything(lab):
    cluster = lab(cpu=dynamic(CPU), keys={"admin_group": "adm"})

    def as_user(gid, **message):
        argv = [interpreter(), "-c", CLIENT, cluster.layout.control_socket, json.dumps(message)]
        options = {"user": 65534, "group": gid, "extra_groups": [], "cwd": "/", "env": {}}
        return json.loads(subprocess.run(argv, capture_output=True, check=True, **options).stdout)

    for message in (
        {"command": "pause", "on": True},
        {"command": "delete-cluster", "on": True},
        {"command": "node", "action": "delete", "nodes": "cpu-0"},
        {"command": "hook", "hook": "resume"},
        {"command": "prolog", "job": 1, "nodes": "cpu-0"},
        {"command": "reset-breaker", "nodeset": "cpu"},
        {"command": "reload"},
        {"command": "warm", "nodeset": "cpu", "count": 1, "start": 0, "end": 1},
        {"command": "replace", "outdated": True},
        {"command": "cancel-replacement"},
        {"command": "console", "node": "cpu-0"},
    ):
        assert "only root, SlurmUser" in as_user(65534, **message)["error"]
    status = as_user(65534, command="status")
    assert (status["paused"], status["deleted"]) == (False, False)
    assert as_user(grp.getgrnam("adm").gr_gid, command="pause", on=True)["ok"]
    assert cluster.ask("health")["paused"]


def test_a_daemon_refuses_a_state_directory_that_was_copied_from_another_host(lab):
    cluster = lab(cpu=dynamic(CPU))
    cluster.lab.kill(Part.DAEMON)
    hosts = cluster.folder / "state/controllers"
    assert hosts.read_text().strip()
    hosts.write_text("production\n")
    refused = cluster.cli("daemon", check=False)
    assert (refused.returncode, f"remove {hosts}" in refused.stderr) == (1, True)
    hosts.unlink()
    cluster.lab.start(Part.DAEMON)


def test_a_second_daemon_on_the_same_state_directory_refuses_to_start(lab):
    cluster = lab(cpu=dynamic(CPU))
    second = cluster.cli("daemon", check=False)
    assert second.returncode == 1
    assert "another daemon" in second.stderr
    assert cluster.state("cpu-0") == "UNPROVISIONED"
