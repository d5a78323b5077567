"""What a user on the login host meets when capacity or a budget runs out."""

import json
import re

import pytest

from tests.harness.budgets import PLENTY, PRICE, ZONE
from tests.harness.waiting import until

pytestmark = [pytest.mark.xdist_group("site"), pytest.mark.timeout(600)]
REFUSAL = json.dumps({"error": {"kind": "no_capacity", "message": "sold out"}})
NOTHING = ["echo", json.dumps({"instances": []})]
SOLD_OUT = {"type": "command", "create": ["echo", REFUSAL], "delete": NOTHING, "list": NOTHING}


def configure(rig, budget):
    options = [{"provider": "spot"}, {"provider": "cloud", "price": PRICE}]
    nodesets = {name: each | {"provider": "cloud"} for name, each in rig.nodesets.items()}
    nodesets["cpu"] = rig.nodesets["cpu"] | {"capacity": options}
    cost = {"time_zone": ZONE, "accounts": {"physics": {"monthly_budget": budget}}}
    providers = rig.config["providers"] | {"spot": SOLD_OUT}
    rig.configure(rig.config | {"providers": providers, "nodesets": nodesets, "cost": cost})
    rig.controller.sh("slurmhelper apply --yes")


def test_srun_outlasts_a_refusal_and_a_spent_budget_says_so_and_spares_the_sites_nodes(rig):
    configure(rig, PLENTY)
    rig.controller.sh("slurmhelper cluster delete --yes --wait; slurmhelper cluster enable")
    done = rig.as_alice("srun -p cpu -N2 sleep 2")
    assert done.returncode == 0, done.stderr
    assert re.search("spot refused it: .*sold out", rig.controller.sh("slurmhelper events --json"))

    configure(rig, 0.01)
    probe = "sbatch --test-only -p cpu --wrap true"
    until(lambda: "used up" in rig.as_alice(probe).stderr, "the account to be stopped")
    waiting = rig.as_alice("sbatch --parsable -p cpu --wrap true").stdout.strip()
    shown = f"scontrol show job {waiting}"
    until(lambda: "budget of the account physics" in rig.as_alice(shown).stdout, "its comment")
    done = rig.as_alice("srun -p batch printenv SLURMD_NODENAME")
    assert done.stdout == "own1\n", done.stderr
    assert "JobState=PENDING" in rig.as_alice(shown).stdout

    rig.configure(rig.config | {"nodesets": rig.nodesets})
    rig.controller.sh("slurmhelper apply --yes")
    until(lambda: "JobState=COMPLETED" in rig.as_alice(shown).stdout, "it to run by itself", 180)
