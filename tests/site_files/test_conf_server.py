"""`startup-script` on a site with a backup controller."""

import pytest
from typer.testing import CliRunner

from slurmhelper.cli.main import app

pytestmark = [pytest.mark.slurm, pytest.mark.releases]


PAIR = "SlurmctldHost=ctl1\nSlurmctldHost=ctl2(10.0.0.2)\n"


@pytest.mark.parametrize(
    ("slurm_conf", "servers", "warns"),
    [
        (PAIR, "ctl1", True),
        (PAIR, "ctl1:6817", True),
        (PAIR, "ctl1,ctl2", False),
        (PAIR, "", False),
        (f"{PAIR}SlurmctldAddr=10.0.0.9\n", "10.0.0.9", False),
        ("SlurmctldHost=ctl1\n", "ctl1", False),
        (None, "ctl1", False),
    ],
)
def test_it_warns_if_nodes_would_know_only_one_of_two(tmp_path, slurm_conf, servers, warns):
    if slurm_conf:
        (tmp_path / "slurm.conf").write_text(f"ClusterName=c\n{slurm_conf}")
    (config := tmp_path / "slurmhelper.yaml").write_text(
        "cluster: c\nslurm: {conf: slurm.conf}\n"
        "nodesets: {cpu: {cpus: 1, memory: 1G, max_dynamic_node_count: 1}}\n"
    )
    argv = ["startup-script", "gce", "--conf-server", servers, "--config", str(config)]
    done = CliRunner().invoke(app, argv, catch_exceptions=False)
    assert f"conf_server='{servers}'" in done.stdout
    assert ("--conf-server ctl1,10.0.0.2" in done.stderr, bool(done.stderr)) == (warns, warns)
