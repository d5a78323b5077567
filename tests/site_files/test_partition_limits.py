"""No way to a node is looser than the administrator wrote."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmhelper.errors import BadInput
from slurmhelper.site.render import limits
from tests.harness.cluster import CPU, dynamic
from tests.site_files.test_site_files import OWN, Folder


@pytest.fixture
def etc(tmp_path):
    return Folder(tmp_path)


def member(*partitions, **options):
    return dynamic(CPU, partitions=list(partitions), partition_options=options)


def keys(etc, partition):
    return dict(each.split("=", 1) for each in etc.line(f"PartitionName={partition} "))


@pytest.mark.parametrize(
    ("lines", "listed"),
    [
        ("PartitionName=batch Nodes=own1 allowaccounts=phys MaxTime=1-0", ["batch"]),
        ("PartitionName=batch Nodes=own1,a-[0-9] AllowAccounts=phys MaxTime=1-0", []),
        ("NodeSet=s Nodes=a-0\nPartitionName=batch Nodes=s AllowAccounts=phys MaxTime=1-0", []),
        (
            "PartitionName=DEFAULT MaxTime=1-0\nPartitionName=batch AllowAccounts=phys\n"
            "PartitionName=DEFAULT MaxTime=INFINITE",
            ["batch"],
        ),
    ],
)
def test_every_partition_of_a_nodeset_has_the_limits_of_the_sites_that_it_joins(etc, lines, listed):
    etc["slurm.conf"] = f"{OWN}{lines}\n"
    assert "from your partition batch" in etc.apply(a=member("any", *listed), b=member("any"))
    for partition in ("a", "any"):
        assert keys(etc, partition).items() >= {"AllowAccounts": "phys", "MaxTime": "1-0"}.items()
    assert not keys(etc, "b").keys() & {"AllowAccounts", "MaxTime"}


def test_an_option_of_the_administrators_replaces_only_that_limit(etc):
    etc["slurm.conf"] = "PartitionName=batch DenyAccounts=guest MaxTime=60 PreemptMode=CANCEL\n"
    etc.apply(a=member("batch", MaxTime="7-0"))
    found = keys(etc, "a")
    assert [found[key] for key in ("MaxTime", "DenyAccounts", "PreemptMode")] == [
        "7-0",
        "guest",
        "CANCEL",
    ]


def test_a_shared_partition_has_the_strictest_limits_unless_it_has_its_own(etc):
    etc["slurm.conf"] = ""
    a = member("any", AllowAccounts="x,Y,z", DenyQos="p", MaxTime="2-0", QOS="gpu")
    b = member("any", AllowAccounts="y,z,w", DenyQos="q", MaxTime="90", RootOnly="YES")
    etc.apply(a=a, b=b, c=member("any"))
    wanted = {"AllowAccounts": "y,z", "DenyQos": "p,q", "MaxTime": "90", "QOS": "gpu"}
    assert keys(etc, "any").items() >= (wanted | {"RootOnly": "YES"}).items()
    etc.apply(a=a, b=b, partitions={"any": {"partition_options": {"AllowAccounts": "ALL"}}})
    assert keys(etc, "any").items() >= (wanted | {"AllowAccounts": "ALL"}).items()


@pytest.mark.parametrize(
    ("lines", "nodesets", "words"),
    [
        ("", [member("any", AllowGroups="x"), member("any", AllowGroups="y")], "no AllowGroups"),
        ("", [member("any", QOS="x"), member("any", QOS="y")], "no QOS for the partition any"),
        ("", [member("any", AllowQos="x"), member("any", DenyQos="y")], "no AllowQos"),
        ("", [member("any", MaxMemPerCPU="9"), member("any", MaxMemPerNode="9")], "only one"),
        ("PartitionName=p", [member("p", AllowAccounts="x")], "get past in your partition p"),
        ("PartitionName=p AllowAccounts=x,y", [member("p", AllowAccounts="x")], "get past"),
        ("PartitionName=p MaxTime=61", [member("p", MaxTime="1:00:00")], "get past"),
        ("PartitionName=p", [member("p") | {"max_run_duration": "1h"}], "MaxTime=50 or less"),
        ("PartitionName=DEFAULT AllowQos=x,y", [member(DenyQos="y")], "Slurm ignores"),
        ("NodeSet=s Nodes=ALL\nPartitionName=p Nodes=s", [member()], "through your NodeSet s"),
        (
            "NodeSet=s Feature=ib\nPartitionName=p Nodes=s",
            [member() | {"features": ["ib"]}],
            "through your NodeSet s",
        ),
        ("MaxNodeCount=9\nPartitionName=p Nodes=ALL", [member()], "is for all nodes"),
    ],
)
def test_limits_that_cannot_be_kept_are_refused(etc, lines, nodesets, words):
    etc["slurm.conf"] = lines
    for command in (etc.apply, etc.render):
        with pytest.raises(BadInput, match=words):
            command(**dict(zip("ab", nodesets, strict=False)))


@pytest.mark.parametrize(
    "lines", ["PartitionName=p Nodes=all", "PartitionName=DEFAULT Nodes=ALL\nPartitionName=p"]
)
def test_a_partition_of_all_nodes_gets_only_the_nodesets_that_list_it(etc, lines):
    etc["slurm.conf"] = f"{OWN}{lines}\n"
    with pytest.raises(BadInput, match="any of its jobs could create our nodes"):
        etc.render(a=member())
    etc.apply(a=member("p"), b=member())
    assert "PartitionName=p Nodes=slurmhelper-others,slurmhelper_p\n" in etc["slurm.conf"]
    etc["slurm.conf"] += "NodeName=own3\n"
    etc.apply(a=member("p"), b=member())
    assert etc.line("NodeSet=slurmhelper-others")[1] == "Nodes=own[1-3]"
    etc.apply(a=member("p"), b=member("p"))
    assert "PartitionName=p Nodes=ALL\n" in etc["slurm.conf"]


NAMES = st.sets(st.sampled_from("abcd"), min_size=1).map(lambda names: ",".join(sorted(names)))
LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "AllowGroups": NAMES | st.just("ALL"),
        "DenyQos": NAMES,
        "MaxTime": st.sampled_from(["5", "1:00:00", "1-0", "INFINITE"]),
        "ReqResv": st.sampled_from(["YES", "no"]),
    },
)


@given(st.lists(LIMITS, min_size=1, max_size=4))
def test_no_members_limit_is_escaped_in_the_strictest(members):
    combined = limits.strictest(members)
    settled = {key: value for key, value in combined.items() if value}
    for each in members:
        assert set(limits.escaped(each, settled)) <= combined.keys() - settled.keys()
