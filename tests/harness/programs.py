import os
import shutil
import socket
from pathlib import Path

CONF = Path(__file__).parents[2] / "conf"


def program(name):
    """From PATH, or from where scripts/test unpacks it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folders = [os.environ["PATH"], "/usr/sbin", str(cache / "slurmhelper/packages/usr/bin")]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is missing: scripts/test sets it up"
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
