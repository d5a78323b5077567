import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.whole, pytest.mark.long]


def test_a_system_that_is_not_debian_is_told_what_to_install(folder):
    shutil.copytree(Path(__file__).parents[2] / "scripts", folder / "scripts")
    folder.chmod(0o777)
    for program in ("dirname", "grep", "head", "id", "ls", "mkdir", "uname"):
        (folder / program).symlink_to(shutil.which(program))
    done = subprocess.run(
        ["/bin/sh", folder / "scripts/demo"],
        env={"PATH": str(folder), "HOME": str(folder)},
        user=os.getuid() or 65534,  # Root has a cache of its own, with Slurm in it.
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "slurm-slurmctld slurm-slurmd munge mosquitto" in done.stderr
