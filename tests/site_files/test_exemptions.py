"""SuspendExcNodes, as each release of Slurm reads it."""

import pytest

from slurmhelper.model.capabilities import Capabilities
from slurmhelper.model.nodes import node_view
from slurmhelper.model.slurm_config import SlurmConfig
from slurmhelper.site.reading import exemptions
from tests.harness.driver import settings

STATES = ["ALLOCATED", "IDLE+DRAIN", "IDLE+POWERED_DOWN", "IDLE", "IDLE", "IDLE"]
NODES = {f"n-{index}": node_view(state, "") for index, state in enumerate(STATES)}


@pytest.mark.parametrize(
    ("release", "text", "kept"),
    [
        ((22, 5), "(null)", []),
        ((22, 5), "n-[1,3],n-5", [1, 3, 5]),
        ((22, 5), "n-[0-5]:2", [3, 4]),
        ((24, 11), "n-[0-5]:2", [3]),
        ((22, 5), "n-5,n-[3-4]:1,n-0", [0, 3]),
        ((23, 2), "n-5,n-[3-4]:1,n-0", [0, 3, 5]),
        ((24, 11), "n-[1-2]:2", [1, 2]),
        ((24, 11), "ALL", [0, 1, 2, 3, 4, 5]),
        ((24, 11), "pair", [4, 5]),
        ((24, 11), "quick:3", [3, 4]),
    ],
)
def test_the_nodes_that_stay_up(tmp_path, release, text, kept):
    (conf := tmp_path / "slurm.conf").write_text(
        "NodeSet=pair Nodes=n-[4-5]\nNodeSet=quick Feature=fast\n"
    )
    shown = {"SuspendExcNodes": text, "SLURM_CONF": str(conf)}
    found = exemptions.read(
        SlurmConfig.parse(shown), settings(6, features=["fast"]), Capabilities(release)
    )
    assert found.among(NODES) == {f"n-{index}" for index in kept}
