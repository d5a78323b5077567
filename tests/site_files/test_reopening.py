"""`apply` undoes nothing that was closed or kept up with `scontrol update`."""

import pytest

from slurmhelper.site.apply import reopening
from slurmhelper.site.apply.live import Live
from slurmhelper.site.apply.plan import make_plan
from slurmhelper.slurm.capabilities import for_version
from tests.harness.cluster import CPU, dynamic
from tests.site_files.test_site_files import OWN, Folder, settings

BATCH = {"state": "UP", "maxtime": "1-00:00:00", "allowaccounts": "a,b", "qos": "N/A"}
OURS = {"state": "DRAIN", "maxtime": "01:00:00", "maxnodes": "UNLIMITED", "rootonly": "NO"}
EDITED = {"HASH_VAL": "Different Ours=0x1 Slurmctld=0x2"}


@pytest.fixture
def said(tmp_path):
    """What is refused and what is warned of, when our nodeset loses its own limits on purpose."""
    etc = Folder(tmp_path)
    etc["slurm.conf"] = f"{OWN}PartitionName=batch Nodes=own1 MaxTime=1-0 AllowAccounts=B,a\n"
    options = {"State": "DRAIN", "MaxTime": "60"}
    etc.apply(cpu=dynamic(CPU, 2, static_node_count=1, partition_options=options))
    new = settings(cpu=dynamic(CPU, 3))
    plan = make_plan(new, etc.conf, for_version("24.11"))

    def ask(config=(), *, restart=False, **batch):
        shown = {"SuspendExcNodes": "cpu-0", **dict(config)}
        live = Live(shown, {"batch": BATCH | batch, "cpu": OURS})
        lost = reopening.lost_settings(new, plan, live, restart=restart)
        return "\n".join(lost), "\n".join(map(str, reopening.doubtful(plan, live)))

    return ask


def test_what_the_files_say_or_what_they_make_stricter_is_no_loss(said):
    assert said() == said(EDITED) == said(maxtime="UNLIMITED", allowaccounts="ALL") == ("", "")


@pytest.mark.parametrize(
    ("key", "value"), [("AllowAccounts", "a"), ("MaxTime", "00:05:00"), ("RootOnly", "YES")]
)
def test_a_limit_from_scontrol_is_a_loss_and_one_that_an_edit_may_lift_is_named(said, key, value):
    assert f"batch would lose {key}={value}" in said(**{key.lower(): value})[0]
    lost, warned = said(EDITED, **{key.lower(): value})
    assert (lost, f"batch loses {key}={value}" in warned) == ("", True)


def test_a_closed_partition_is_a_loss_unless_slurm_keeps_it_closed(said):
    keeps = {"ReconfigFlags": "KeepPartState"}
    assert "State=DOWN" in said(EDITED, state="DOWN")[0]
    assert "State=DOWN" in said(keeps, state="DOWN", restart=True)[0]
    assert said(keeps, state="DOWN") == ("", "")


def test_a_node_that_scontrol_keeps_up_is_a_loss(said):
    assert said({"SuspendExcNodes": "cpu-[0-1],own1"})[0].startswith("cpu-1 would be deleted")
