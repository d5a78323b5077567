"""Writes Huawei's rank table on every node of a job, and runs a command with RANK_TABLE_FILE set.

The nodes need share no files: one step collects their devices, and another hands out the table.
It runs on the node's own Python, which may be as old as 3.6.
"""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

_OURS = "/tmp/slurmhelper-hccl-"
_KEEP_TABLES = 30 * 86400
# The script's choices for its own tasks would reshape our steps, or hide devices from them.
_NOT_FOR_OUR_STEPS = re.compile(
    r"ASCEND_(RT_)?VISIBLE_DEVICES|SRUN_|SINFO_|SLURM_(CLUSTERS|NTASKS|NPROCS|DISTRIBUTION|LABELIO"
    r"|EXPORT_ENV|STD(IN|OUT|ERR)MODE|TRES_(PER_TASK|BIND)|CPUS_PER_TASK|CPU_BIND)"
)


class Problem(Exception):
    pass


def device_addresses(hccn_conf: str, devices: "list[str]") -> "dict[str, str]":
    found = dict(re.findall(r"(?m)^[ \t]*address_(\d+)[ \t]*=[ \t]*([^\s#]*)", hccn_conf))
    for device in devices:
        if not found.get(device):
            raise Problem(f"has no address_{device}: set the device's address with hccn_tool")
        try:
            ipaddress.ip_address(found[device])
        except ValueError:
            raise Problem(f"has {found[device]!a} as address_{device}: not an IP address") from None
    return {device: found[device] for device in devices}


def table(servers: "list[tuple[str, str, dict[str, str]]]") -> "dict[str, object]":
    """From each node's name, its address, and its devices' addresses. Numbers are strings."""
    distinct = len({address for _, address, _ in servers}) == len(servers)
    listed, rank = [], 0
    for node, address, devices in servers:
        entries = [
            {"device_id": device, "device_ip": devices[device], "rank_id": str(number)}
            for number, device in enumerate(sorted(devices, key=int), rank)
        ]
        rank += len(entries)
        server_id = address if distinct else node
        listed.append({"server_id": server_id, "host_ip": address, "device": entries})
    return {
        "version": "1.0",
        "status": "completed",
        "server_count": str(len(listed)),
        "server_list": listed,
    }


def _describe() -> None:
    node, devices = os.environ["SLURMD_NODENAME"], os.environ.get("ASCEND_VISIBLE_DEVICES")
    path = os.environ.get("SLURMHELPER_HCCN_CONF") or "/etc/hccn.conf"
    if not devices:
        raise Problem(f"the job has no NPUs on {node}: ask for --gres=npu:N")
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            addresses = device_addresses(file.read(), devices.split(","))
    except OSError as error:
        raise Problem(f"cannot read {path} on {node}: {error.strerror}") from None
    except Problem as problem:
        raise Problem(f"{path} on {node} {problem}") from None
    print("\nnpus", json.dumps([int(os.environ["SLURM_PROCID"]), node, addresses]))


def _store(path: str) -> None:
    text = sys.stdin.read()
    draft = f"{path}.{os.getpid()}"  # Nodes may share /tmp.
    with open(draft, "x") as file:
        file.write(text)
    os.replace(draft, path)
    for entry in os.scandir("/tmp"):
        try:
            status = entry.stat(follow_symlinks=False) if entry.path.startswith(_OURS) else None
            if (
                status
                and status.st_uid == os.getuid()
                and status.st_mtime < time.time() - _KEEP_TABLES
            ):
                os.unlink(entry.path)
        except OSError:
            continue


def _run(*argv: str, text: str = "") -> "tuple[int, str]":
    env = {k: v for k, v in os.environ.items() if not _NOT_FOR_OUR_STEPS.match(k)}
    done = subprocess.run(argv, env=env, input=text.encode(), stdout=subprocess.PIPE)
    return done.returncode, done.stdout.decode(errors="replace")


def _on_every_node(*words: str, text: str = "") -> str:
    nodes = os.environ["SLURM_JOB_NUM_NODES"]
    step = (
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        "--overlap",
        "--mpi=none",
    )
    # Each node's task prolog names that node's copy of this program.
    program = ("/bin/sh", "-c", 'exec "$SLURMHELPER_RANK_TABLE" "$@"', "sh")
    status, said = _run(
        "srun", "--job-name=rank-table", "--export=ALL", *step, *program, *words, text=text
    )
    if status:
        raise Problem("no rank table was written")
    return said


def _write() -> str:
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        raise Problem("run this in an NPU job's script")
    # A site's task prolog may print lines of its own.
    found = sorted(map(json.loads, re.findall(r"(?m)^npus (.*)", _on_every_node("--describe"))))
    nodes = "--nodes=" + ",".join(node for _, node, _ in found)
    _, shown = _run("sinfo", "--local", "--all", "-hN", nodes, "--Format=NodeList: ,NodeAddr:")
    known = dict(re.findall(r"(\S+) +(\S+)", shown))
    servers = [(node, _resolve(known.get(node, node)), devices) for _, node, devices in found]
    # Others can write to /tmp, so the name cannot be guessed.
    path = f"{_OURS}{os.environ['SLURM_JOB_ID']}-{os.urandom(6).hex()}.json"
    _on_every_node("--store", path, text=json.dumps(table(servers), indent=2) + "\n")
    return path


def _resolve(host: str) -> str:
    try:
        return str(socket.getaddrinfo(host, None)[0][4][0])
    except OSError as error:
        raise Problem(f"cannot find the address of {host}: {error.strerror}") from None


def main(words: "list[str]") -> None:
    try:
        if words == ["--describe"]:
            _describe()
        elif len(words) == 2 and words[0] == "--store":
            _store(words[1])
        elif words and words[0].startswith("-"):
            raise Problem("expected a command to run, or nothing")
        else:
            path = os.environ.get("RANK_TABLE_FILE")
            if not path or path.startswith(_OURS):  # Ours may be another job's.
                path = _write()
            if words:
                _become(words, path)
            print(path)
    except (Problem, OSError) as problem:
        sys.exit(f"slurmhelper: {problem}")


def _become(command: "list[str]", path: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    try:
        os.execvpe(command[0], command, {**os.environ, "RANK_TABLE_FILE": path})
    except OSError as error:
        raise Problem(f"cannot run {command[0]}: {error.strerror}") from None
