"""What `check` and `render` do about something that was left out."""

import json
import os
import subprocess
import sys

import pytest

from tests.harness.cluster import CPU, dynamic

CLOUD = {"type": "command", "create": ["x"], "delete": ["x"], "list": ["x"]}
BROKER = {"url": "mqtt://localhost", "username": "u"}


def run(folder, *argv, env=None, **keys):
    content = {"cluster": "c", "providers": {"a": CLOUD}, "nodesets": {"cpu": dynamic(CPU)}} | keys
    (folder / "c.yaml").write_text(json.dumps(content))
    argv = [sys.executable, "-m", "slurmhelper", *argv, "--config", "c.yaml"]
    environment = os.environ | (env or {})
    return subprocess.run(argv, capture_output=True, text=True, cwd=folder, env=environment)


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ({"nodesets": {"n": CPU | {"nodes": "node[25-36]"}}}, 2, "max_dynamic_node_count: 12"),
        ({"nodesets": {"n": CPU | {"nodes": "node[25-36]", "staticNodeCount": 0}}}, 0, ""),
        ({"nodesets": {"n": CPU}}, 0, "the nodeset n has no node"),
        ({"mqtt": BROKER | {"password_file": "gone"}}, 2, "mqtt.password_file: there is no file"),
        ({"mqtt": BROKER | {"password_file": "/run/credentials/slurmhelper.service/x"}}, 0, ""),
    ],
)
def test_check_names_what_is_missing(tmp_path, keys, status, words):
    done = run(tmp_path, "check", **keys)
    assert (done.returncode, words in done.stderr, bool(done.stderr)) == (status, True, bool(words))


def test_under_a_budget_check_names_each_option_that_has_no_price(tmp_path):
    nodesets = {
        "half": dynamic(CPU, capacity=[{"provider": "a", "price": {"compute": 1}}, "b"]),
        "free": dynamic(CPU, provider="a", price={"compute": 0}),
        "none": dynamic(CPU, provider="a"),
    }
    keys = {"providers": {"a": CLOUD, "b": CLOUD}, "nodesets": nodesets}
    assert run(tmp_path, "check", **keys).stderr == ""
    half, none = run(tmp_path, "check", cost={"daily_budget": 5}, **keys).stderr.splitlines()
    assert "half has no price at b" in half
    assert "none has no price, so it counts against no budget, and no budget stops it" in none


def test_render_finds_slurm_conf_as_slurm_does_and_never_does_without(tmp_path):
    render, conf = ("render", "out", "--slurm-version", "22.05"), tmp_path / "slurm.conf"
    refused = run(tmp_path, *render, env={"SLURM_CONF": str(conf)})
    assert (refused.returncode, (tmp_path / "out").exists()) == (2, False)
    conf.write_text("PrivateData=jobs,accounts,usage\n")
    assert run(tmp_path, *render, env={"SLURM_CONF": str(conf)}).returncode == 0
    written = (tmp_path / "out/slurmhelper.conf").read_text()
    assert "PrivateData=jobs,accounts,usage,cloud\n" in written
    assert run(tmp_path, *render, "--slurm-conf", os.devnull).returncode == 0

    conf.write_text("SlurmctldParameters=enable_configless\n")
    refused = run(tmp_path, *render, env={"SLURM_CONF": str(conf)})
    assert (refused.returncode, "with enable_configless" in refused.stderr) == (2, True)
