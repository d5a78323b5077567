"""The power hooks and the prolog. They tell the daemon, and never fail a job because of it.

Start-up time is most of their cost, so they use only modules built into the interpreter. They run
on the system's Python, which may be as old as 3.6.
"""

import _socket
import posix
import sys

# The daemon sends a blank line every second while it holds a prolog.
SILENCE = 4.0


def _quoted(text: str) -> str:
    plain = (c if " " <= c <= "~" and c not in '"\\' else "?" for c in text)
    return '"' + "".join(plain) + '"'


def _send(path: str, **fields: str) -> "_socket.socket | None":
    message = "{" + ",".join(f'"{key}":{_quoted(value)}' for key, value in fields.items()) + "}\n"
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(SILENCE)
    try:
        connection.connect(path)
        connection.sendall(message.encode())
    except OSError as error:
        import syslog

        syslog.openlog("slurmhelper-hook", 0, syslog.LOG_DAEMON)
        what = fields.get("hook", "prolog")
        syslog.syslog(syslog.LOG_WARNING, f"{what}: cannot reach the daemon at {path!a}: {error}")
        return None
    return connection


def power(path: str, hook: str) -> None:
    # The list is only for the daemon's log: it reads the request from Slurm's node states.
    _send(path, command="hook", hook=hook, nodes=" ".join(sys.argv[1:])[:2000])


def _uptime() -> float:
    with open("/proc/uptime", "rb") as file:
        return float(file.read().split()[0])


def prolog(path: str, patience: "int | None") -> None:
    """Wait until the job's nodes have registered. Slurm then starts it at once, where it would
    otherwise notice only at its next check, up to 30 s later."""
    nodes = posix.environ.get(b"SLURM_JOB_NODELIST", b"").decode(errors="replace")
    job = posix.environ.get(b"SLURM_JOB_ID", b"").decode(errors="replace")
    account = posix.environ.get(b"SLURM_JOB_ACCOUNT", b"").decode(errors="replace")
    connection = _send(path, command="prolog", job=job, nodes=nodes, account=account)
    try:
        while connection and (patience is None or _uptime() < float(sys.argv[1]) + patience):
            said = connection.recv(4096)
            if not said or said.strip():
                return
    except (OSError, ValueError):
        pass
