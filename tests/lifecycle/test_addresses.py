"""A provider's addresses reach Slurm, and do not outlive their instance."""

import sys

import pytest

from tests.harness.cluster import CPU, dynamic
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


# A cloud of one instance that has an address and never boots.
PROGRAM = """
import json, pathlib, sys
asked, kept = json.load(sys.stdin), pathlib.Path(sys.argv[1])
if asked["action"] == "create":
    kept.write_text(asked["orders"][0]["nodes"][0])
if asked["action"] == "delete":
    kept.unlink(missing_ok=True)
one = {"id": "i-1", "cluster": "test", "nodeset": "cpu", "address": "127.0.0.77"}
print(json.dumps({"instances": [one | {"node": kept.read_text()}] if kept.exists() else []}))
"""


def test_an_address_is_given_to_slurm_and_cleared_with_its_instance(lab, folder):
    argv = [sys.executable, "-c", PROGRAM, str(folder / "instance")]
    provider = {"type": "command", "create": argv, "delete": argv, "list": argv, "listing_lag": 0}
    cluster = lab(cpu=dynamic(CPU), keys={"providers": {"site": provider}})
    cluster.update("cpu-0", "State=power_up")
    until(lambda: cluster.slurm_node("cpu-0")["NodeAddr"] == "127.0.0.77", "the address")
    cluster.cli("node", "delete", "cpu-0", "--wait")
    until(lambda: cluster.slurm_node("cpu-0")["NodeAddr"] == "cpu-0", "the address to be cleared")
