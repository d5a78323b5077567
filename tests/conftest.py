import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from slurmhelper.lab.cluster import Lab, Part
from slurmhelper.lab.files import SiteFiles
from slurmhelper.slurm import capabilities
from tests.harness.cluster import Cluster
from tests.harness.schema import check_events
from tests.harness.waiting import until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
def lab(folder):
    """Starts a real cluster with the given nodesets. `keys` are further top-level keys."""
    started = []

    def up(*, keys=None, site=None, daemon=True, boot_time=0, provider=None, **nodesets):
        here = {"type": "local", "boot_time": boot_time, "poll_interval": 0.3} | (provider or {})
        content = {"cluster": "test", "providers": {"here": here}, "nodesets": nodesets}
        config = folder / f"source-{len(started)}.yaml"
        config.write_text(yaml.safe_dump(content | (keys or {}), sort_keys=False))
        made = Lab.up(
            folder / f"lab{len(started)}",
            config,
            site=site or (lambda _: SiteFiles()),
            parts=[Part.BROKER, Part.SLURMCTLD],
            owner=os.getpid(),
        )
        started.append(cluster := Cluster(made, "test"))
        cluster.subscribe()
        if daemon:
            made.start(Part.DAEMON)
            until(lambda: cluster.ask("health")["ready"], "the daemon to be ready")
        return cluster

    yield up
    for cluster in started:
        cluster.broker.close()
        cluster.lab.down()
        logs = {part: cluster.layout.log(part) for part in ("daemon", "slurmctld")}
        texts = {k: p.read_text(errors="replace") for k, p in logs.items() if p.exists()}
        for part, text in texts.items():
            print(f"--- {part}\n{text[-int(os.environ.get('LOG_TAIL', 4000)) :]}")
        assert "Traceback" not in texts.get("daemon", "")
        check_events(cluster.broker.events())
