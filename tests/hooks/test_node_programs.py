"""What `apply` gives our nodes, as far as it runs without Slurm."""

import json
import re
import subprocess
from importlib.resources import files

import pytest

from slurmhelper.errors import BadInput
from slurmhelper.providers.registry import load_settings
from slurmhelper.site.reading.site import Site
from slurmhelper.site.render import node_notes
from slurmhelper.site.render.node_programs import hook_source
from slurmhelper.site.render.prolog import single_use_lines

COMMAND = {"type": "command", "create": ["x"], "delete": ["x"], "list": ["x"]}
GCE = {"type": "gce", "project": "project", "zones": "us-east1-b", "template": "t"}
REDFISH = {"type": "redfish", "bmc": "{node}-bmc", "username": "u", "password_file": "config.yaml"}
SLICES = GCE | {"tpu_topology": "2x2"}
TPU = {"accelerator": {"kind": "tpu", "type": "v6e-4"}}


@pytest.fixture
def endings(folder):
    def read(provider, site=(), **keys):
        nodeset = {"cpus": 1, "memory": "1G", "static_node_count": 1, "max_dynamic_node_count": 2}
        content = {"cluster": "c", "providers": {"p": provider}, "nodesets": {"n": nodeset | keys}}
        (config := folder / "config.yaml").write_text(json.dumps(content))
        lines = node_notes.note_lines(load_settings(config), Site(dict(site)))
        return [" ".join(line.split()[2:4]) for line in lines if "ends_itself" in line]

    return read


@pytest.mark.parametrize(
    ("provider", "keys", "expected"),
    [
        (COMMAND, {}, ["n-[1-2] 3600"]),
        (GCE, {}, ["n-[1-2] 3600"]),
        ({"type": "ec2", "region": "us-east-1", "launch_template": "t"}, {}, ["n-[1-2] 3600"]),
        (COMMAND, {"end_without_controller": "30m"}, ["n-[0-2] 1800"]),
        (REDFISH, {"end_without_controller": "30m"}, ["n-[0-2] 1800"]),
        (COMMAND, {"end_without_controller": " Never"}, []),
        (COMMAND, {"idle_timeout": "never"}, []),
        (GCE | {"reservation": "paid-anyway"}, {}, []),
        (SLICES, TPU, []),
        (REDFISH, {}, []),
        ({"type": "local"}, {}, []),
    ],
)
def test_dynamic_nodes_end_themselves_after_an_hour_where_that_ends_a_bill(
    endings, provider, keys, expected
):
    assert endings(provider, **keys) == expected


def test_the_default_outlasts_a_failover(endings):
    pair = {"slurmctldhost": ["a", "b"], "slurmctldtimeout": ["3000"]}
    assert endings(COMMAND, pair) == ["n-[1-2] 6060"]


def test_the_default_spares_the_nodes_that_the_site_keeps_up(endings):
    assert endings(COMMAND, {"suspendexcnodes": ["own1,n-2"]}) == ["n-1 3600"]


@pytest.mark.parametrize(
    ("provider", "keys", "said"),
    [
        (SLICES, TPU | {"end_without_controller": "1h"}, "let any job delete"),
        (COMMAND, {"end_without_controller": "nevr"}, "`never` works too"),
    ],
)
def test_an_ending_that_cannot_work_is_refused(endings, provider, keys, said):
    with pytest.raises(BadInput, match=said):
        endings(provider, **keys)


def test_a_jobs_nodes_resolve_to_their_addresses_whatever_the_image_says(folder):
    (folder / "peers").write_text("10.0.0.1 a vm-1\n10.0.0.2 b b\nc c c\n")
    (folder / "hosts").write_text(
        "127.0.0.1\tlocalhost a\n127.0.1.1 vm-1.example.org vm-1 # cloud-init\n"
        "::1  ip6-localhost\n10.0.0.2 old # slurmhelper\n10.0.0.7 d # slurmhelper\n10.1.0.1 nfs\n"
    )
    names = ["-v", "node=a", "-v", "host=vm-1.example.org"]
    argv = ["awk", *names, hook_source("hosts.awk"), "peers", "hosts"]
    written = subprocess.check_output(argv, cwd=folder, text=True)
    assert written.splitlines() == [
        "127.0.0.1 localhost",
        "::1  ip6-localhost",
        "10.0.0.7 d # slurmhelper",
        "10.1.0.1 nfs",
        "10.0.0.1 a vm-1 vm-1.example.org # slurmhelper",
        "10.0.0.2 b # slurmhelper",
    ]
    (folder / "hosts").write_text(written)
    assert subprocess.check_output(argv, cwd=folder, text=True) == written


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        ("TaskProlog=/t\nPrologSlurmctld=/c\n#Prolog=/old", ""),
        ("Prolog=/old\n  prolog = /p/* # comment", "/p/*"),
        ('Epilog=/e Prolog="/two words"\r', "/two words"),
        ('Prolog=/old\nProlog=""', ""),
        ("Prolog=/old\ninclude sub/%c.conf\r", "/nested"),
        ("Prolog=/p\nInclude slurmhelper-node.conf", "/p"),
    ],
)
def test_a_node_finds_the_clusters_prolog_however_it_was_typed(folder, lines, value):
    (folder / "sub").mkdir()
    texts = {
        "slurm.conf": f"ClusterName=Site\n{lines}\n",
        "sub/site.conf": "Include deeper.conf # as Slurm 22.05 reads it",
        "sub/deeper.conf": "Prolog=/nested",
        "slurmhelper-node.conf": "Prolog=/ours",
        "settings": f"SLURM_CONF={folder}/slurm.conf",
        "flatten.awk": files("slurmhelper.site.startup").joinpath("flatten.awk").read_text(),
        "ask": hook_source("cluster.sh").replace("/run/slurmhelper-node", str(folder))
        + "read_cluster; value Prolog",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    assert subprocess.check_output(["sh", folder / "ask"], text=True).strip() == value


def test_no_program_of_ours_takes_a_sibling_clusters_node_for_one_of_this_cluster():
    """Under `fed_display`, a question about a node's name is answered for the whole federation."""
    folders = (files("slurmhelper") / name for name in ("hooks", "site/startup"))
    texts = [each.read_text() for folder in folders for each in folder.iterdir() if each.is_file()]
    texts.append(single_use_lines(["t"], ["t0"], "sinfo", "scontrol"))
    by_name = re.findall(r"\b(?:sinfo|squeue.*--nodelist)\b.*", "\n".join(texts))
    assert by_name
    assert [line for line in by_name if "--local" not in line] == []
