"""The lines that describe our nodes: NodeName, PartitionName, gres.conf and topology.conf."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from slurmhelper import hostlist
from slurmhelper.config.accelerators import Gpu, Npu
from slurmhelper.config.nodeset import Nodeset
from slurmhelper.config.settings import Settings
from slurmhelper.slurm.site import Site

# Our own boot_timeout comes first, because we can say why and requeue at once.
RESUME_MARGIN = 60
# We end the wait as soon as the instance is gone, so this only bounds a slow deletion.
SUSPEND_TIMEOUT = 600


def ring_type(ring: int) -> str:
    return f"hccs{ring}"


def node_feature(node: str) -> str:
    return f"at_{node}"


def node_lines(settings: Settings, site: Site) -> Iterator[str]:
    inherited = _inherited(site)
    for name, nodeset in settings.nodesets.items():
        offset = 0
        for nodes, feature in _alike(name, nodeset):
            keys = [f"NodeName={hostlist.fold(nodes)}", *_shape(nodeset, inherited)]
            if settings.is_local(nodeset):
                keys += ["NodeAddr=127.0.0.1", "NodeHostname=localhost"]
            if nodeset.first_port:
                first, count = nodeset.first_port + offset, len(nodes)
                keys.append(f"Port=[{first}-{first + count - 1}]" if count > 1 else f"Port={first}")
            for key, value in (("Gres", _gres(nodeset)), ("Features", feature)):
                # An empty value is written only to keep a site's NodeName=DEFAULT from reaching us.
                if value or {key.lower(), key.lower().rstrip("s")} & inherited:
                    keys.append(f'{key}="{value}"')
            yield " ".join([*keys, f"Weight={nodeset.weight}", "State=CLOUD"])
            offset += len(nodes)


def _alike(name: str, nodeset: Nodeset) -> list[tuple[Sequence[str], str]]:
    """Nodes that can share a line, with their feature. Every client parses every line."""
    if nodeset.kind == "tpu":
        return [(group.nodes, group.name) for group in nodeset.groups(name)]
    names = nodeset.node_names(name)
    if nodeset.kind == "npu":
        return [([node], node_feature(node)) for node in names]
    return [(names, "")] if names else []


def _inherited(site: Site) -> set[str]:
    """The keys that the site's NodeName=DEFAULT lines set."""
    defaults = (each for each in site.named("NodeName") if each["nodename"].upper() == "DEFAULT")
    return {key for each in defaults for key in each}


def _shape(nodeset: Nodeset, inherited: set[str]) -> list[str]:
    cores = nodeset.cpus // (nodeset.sockets * nodeset.threads_per_core)
    # Slurm complains if a line and the NodeName=DEFAULT above it count sockets in different ways.
    by_board = inherited & {"boards", "socketsperboard"}
    sockets = "Boards=1 SocketsPerBoard" if by_board else "Sockets"
    return [
        f"CPUs={nodeset.cpus}",
        f"{sockets}={nodeset.sockets} CoresPerSocket={cores}",
        f"ThreadsPerCore={nodeset.threads_per_core}",
        f"RealMemory={nodeset.memory}",
    ]


def _devices(nodeset: Nodeset) -> list[tuple[str | None, Sequence[int]]]:
    """Each GRES type with its device numbers. One type per ring lets a job ask for a ring."""
    accelerator = nodeset.accelerator
    if isinstance(accelerator, Gpu):
        return [(accelerator.type, range(accelerator.count))]
    if isinstance(accelerator, Npu):
        return [(ring_type(i), ring) for i, ring in enumerate(accelerator.layout.rings)]
    return []


def _gres(nodeset: Nodeset) -> str:
    return ",".join(
        ":".join(filter(None, [nodeset.kind, type_name, str(len(numbers))]))
        for type_name, numbers in _devices(nodeset)
    )


def stand_in_devices(settings: Settings) -> list[str]:
    """Local nodes have no accelerators, and Slurm wants a file for each device."""
    return sorted(
        {
            f"devices/{nodeset.kind}{number}"
            for nodeset in settings.nodesets.values()
            if settings.is_local(nodeset)
            for _, numbers in _devices(nodeset)
            for number in numbers
        }
    )


def gres_lines(settings: Settings, folder: Path) -> Iterator[str]:
    for name, nodeset in settings.nodesets.items():
        if not nodeset.size or not isinstance(nodeset.accelerator, Gpu | Npu):
            continue
        local = settings.is_local(nodeset)
        prefix = f"{folder}/devices/{nodeset.kind}" if local else nodeset.accelerator.device_prefix
        for type_name, numbers in _devices(nodeset):
            yield " ".join(
                [
                    f"NodeName={hostlist.fold(nodeset.node_names(name))} Name={nodeset.kind}",
                    *([f"Type={type_name}"] if type_name else []),
                    f"File={hostlist.fold(f'{prefix}{number}' for number in numbers)}",
                ]
            )


def partitions(settings: Settings) -> dict[str, dict[str, Nodeset]]:
    """Each partition with its nodesets."""
    found = {name: {name: nodeset} for name, nodeset in settings.nodesets.items()}
    for name, nodeset in settings.nodesets.items():
        for shared in nodeset.partitions:
            found.setdefault(shared, {})[name] = nodeset
    return found


def partition_lines(settings: Settings) -> Iterator[str]:
    for name, members in partitions(settings).items():
        nodes = hostlist.fold(n for key, each in members.items() for n in each.node_names(key))
        # Without this a job takes all of a node's memory, and no two jobs share a node.
        memory = min(each.memory // each.cpus for each in members.values())
        keys = [f"PartitionName={name}", f'Nodes="{nodes}"', f"DefMemPerCPU={memory}"]
        lives = [
            s.max_run_duration - s.boot_timeout for s in members.values() if s.max_run_duration
        ]
        if lives:
            keys.append(f"MaxTime={int(min(lives) // 60)}")
        # Slurm gives a node the highest of its partitions' timers, so a shared one sets none.
        if own := members.get(name):
            keys += [
                f"SuspendTime={math.ceil(own.idle_timeout)}",
                f"ResumeTimeout={math.ceil(own.boot_timeout) + RESUME_MARGIN}",
                f"SuspendTimeout={SUSPEND_TIMEOUT}",
                *(["OverSubscribe=NO"] if own.kind == "tpu" else []),
                *(["Default=YES"] if own.default_partition else []),
            ]
        yield " ".join(keys)


def block_lines(settings: Settings) -> Iterator[str]:
    slices = [group for group in settings.groups if group.kind == "tpu"]
    for group in slices:
        yield f"BlockName={group.name} Nodes={hostlist.fold(group.nodes)}"
    if slices:
        yield f"BlockSizes={len(slices[0].nodes)}"
