"""The cluster-wide keys. Slurm keeps only the last value of each, so the site's are merged in."""

from collections.abc import Iterator
from pathlib import Path

from slurmhelper import hostlist
from slurmhelper.config.settings import Settings
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.gate import GATE, GATE_LICENCES
from slurmhelper.slurm.render.nodes import partitions
from slurmhelper.slurm.site import Site

POWER_HOOKS = {
    "ResumeProgram": "resume",
    "SuspendProgram": "suspend",
    "ResumeFailProgram": "resume-fail",
}


def needs_filter(settings: Settings) -> bool:
    return any(each.kind in ("npu", "tpu") for each in settings.nodesets.values())


def cluster_lines(
    settings: Settings, folder: Path, slurm: Capabilities, site: Site
) -> Iterator[str]:
    def merged(key: str, *ours: str) -> Iterator[str]:
        theirs = site.items(key)
        present = {_item_name(item) for item in theirs}
        if added := [item for item in ours if _item_name(item) not in present]:
            yield f"{key}={','.join(theirs + added)}"

    def unless_set(key: str, value: object) -> Iterator[str]:
        if site.get(key) is None:
            yield f"{key}={value}"

    nodesets = settings.nodesets.values()
    for key, hook in POWER_HOOKS.items():
        yield f"{key}={folder}/hooks/{hook}"
    yield from unless_set("ResumeRate", 0)
    yield from unless_set("SuspendRate", 0)
    yield f"PrologSlurmctld={folder}/hooks/prolog"
    yield from merged(
        "SlurmctldParameters",
        "power_save_interval=1",
        *([] if slurm.learns_addresses else ["cloud_reg_addrs"]),
    )
    if not slurm.shows_cloud_nodes:
        yield from merged("PrivateData", "cloud")
    # Nodes cannot forward messages to peers whose addresses only slurmctld knows.
    if not slurm.learns_addresses and not all(map(settings.is_local, nodesets)):
        yield from unless_set("TreeWidth", 65533)
    if static := [node for group in settings.groups if group.static for node in group.nodes]:
        # Ours go last: a `:count` in the site's value applies to all that stands before it.
        theirs = filter(None, [site.get("SuspendExcNodes")])
        yield f"SuspendExcNodes={','.join([*theirs, *hostlist.ranges(static)])}"
    yield from merged("GresTypes", *sorted({each.kind for each in nodesets} & {"gpu", "npu"}))
    if needs_filter(settings):
        yield from merged("JobSubmitPlugins", "lua")
    if settings.npu_nodesets:
        yield from merged("Licenses", f"{GATE}:{GATE_LICENCES}")
        yield f"TaskProlog={folder}/hooks/task-prolog"
    if settings.slurm.block_topology:
        yield "TopologyPlugin=topology/block"


def _item_name(item: str) -> str:
    return item.lower().removeprefix("job_submit/").replace("=", ":").partition(":")[0]


def conflicts(settings: Settings, folder: Path, slurm: Capabilities, site: Site) -> Iterator[str]:
    """What cannot be merged."""
    for key, hook in POWER_HOOKS.items():
        if site.get(key) not in (None, f"{folder}/hooks/{hook}"):
            yield f"{key} is already {site.get(key)}, and Slurm runs only one: remove that line"
    ours = {node for group in settings.groups for node in group.nodes}
    for record in site.named("NodeName"):
        if taken := [node for node in hostlist.expand(record["nodename"]) if node in ours]:
            yield f"the nodes {hostlist.fold(taken)} exist already: remove their NodeName line"
    for record in site.named("PartitionName"):
        if record["partitionname"] in partitions(settings):
            yield f"the partition {record['partitionname']} exists: give the nodeset another name"
    if settings.slurm.block_topology:
        if not slurm.block_topology:
            yield f"slurm.block_topology needs Slurm 24.11 or later, and this is {slurm}"
        plugin = site.get("TopologyPlugin") or "default"
        if plugin.removeprefix("topology/") not in ("default", "none", "flat", "block"):
            yield f"slurm.block_topology would displace TopologyPlugin={plugin}"


def warnings(settings: Settings, slurm: Capabilities, site: Site) -> Iterator[str]:
    if slurm.warning:
        yield slurm.warning
    for record in site.named("PartitionName"):
        if record.get("nodes", "").upper() == "ALL":
            yield (
                f"the partition {record['partitionname']} has Nodes=ALL, so its jobs will create "
                "our nodes too: name its nodes"
            )
        if record.get("default", "").upper() == "YES" and any(
            each.default_partition for each in settings.nodesets.values()
        ):
            yield f"default_partition takes over from the partition {record['partitionname']}"
    for name, members in partitions(settings).items():
        first_nodes = {
            min(s.node_names(n), default=""): s.weight for n, s in members.items() if s.size
        }
        weights = [first_nodes[node] for node in sorted(first_nodes, key=hostlist.natural_key)]
        if weights != sorted(weights) and not slurm.weighs_cloud_nodes:
            yield (
                f"Slurm {slurm} creates the nodes of the partition {name} in the order of their "
                "names, not by weight: name the lighter nodeset so that it comes first"
            )
    select = site.get("SelectType")
    if settings.npu_nodesets and select and not select.endswith("cons_tres"):
        yield f"NPU jobs can share a node only with SelectType=select/cons_tres, not {select}"
    if settings.npu_nodesets and "bf_licenses" in map(str.lower, site.items("SchedulerParameters")):
        yield (
            "SchedulerParameters=bf_licenses stops Slurm's main scheduler at an NPU job that "
            "waits to be steered: remove it"
        )
