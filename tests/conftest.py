import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from slurmhelper.slurm import capabilities
from tests.harness.labs import end_lab, start_lab
from tests.harness.schema import check_events

# A shell's `&` has SIGINT ignored, and every program that a test interrupts would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest rigs come first, so that no worker is left alone with a long test at the end."""
    rigs = ["whole", "tools", "slurm", "simulation", "emulators"]
    items.sort(key=lambda item: [not item.get_closest_marker(rig) for rig in rigs])


@pytest.fixture(scope="session")
def slurm():
    """The capabilities of the Slurm under test."""
    return capabilities.installed()


@pytest.fixture
def folder():
    """Like tmp_path, but short enough for a socket, and open to other users."""
    path = Path(tempfile.mkdtemp(prefix="sh-test-", dir="/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def background():
    """Starts programs that end with the test."""
    started = []

    def start(*argv, **options):
        started.append(process := subprocess.Popen(list(map(str, argv)), text=True, **options))
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def enter(monkeypatch):
    """Points this process at a lab, as its env file does a shell."""

    def use(cluster):
        for key, value in cluster.layout.environment.items():
            monkeypatch.setenv(key, value)

    return use


@pytest.fixture
def lab(folder):
    """Starts real clusters. It takes the arguments of `start_lab`."""
    started = []

    def up(**options):
        started.append(start_lab(folder / f"lab{len(started)}", **options))
        endings.callback(end_lab, started[-1])
        return started[-1]

    with contextlib.ExitStack() as endings:  # Every lab ends, whatever becomes of another.
        yield up
    for cluster in started:
        parts = ("daemon", "slurmctld", "backup-daemon", "backup-slurmctld")
        logs = {part: cluster.layout.log(part) for part in parts}
        texts = {k: p.read_text(errors="replace") for k, p in logs.items() if p.exists()}
        for part, text in texts.items():
            print(f"--- {part}\n{text[-int(os.environ.get('LOG_TAIL', 4000)) :]}")
        assert "Traceback" not in texts.get("daemon", "") + texts.get("backup-daemon", "")
        check_events(cluster.broker.events())
