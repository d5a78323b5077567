"""What Slurm says about NPU nodes: their state, partitions and features."""

import re
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from slurmhelper import hostlist
from slurmhelper.lifecycle.observation import NodeView
from slurmhelper.slurm.commands import Commands, SlurmError


@dataclass(frozen=True, slots=True)
class NodeFacts:
    view: NodeView
    partitions: frozenset[str]
    features: frozenset[str]


async def read_nodes(slurm: Commands, names: Collection[str]) -> dict[str, NodeFacts]:
    end = f"x{secrets.token_hex(8)}x"
    fields = ",".join(
        f"{f}:{end}" for f in ("NodeList", "PartitionName", "StateComplete", "Features")
    )
    text = await slurm.run(
        "sinfo", "--all", "--noheader", f"--nodes={hostlist.fold(names)}", f"--Format={fields}"
    )
    *cells, rest = (cell.strip() for cell in text.split(end))
    if len(cells) % 4 or rest:
        raise SlurmError("sinfo's answer is cut short, or not in the form that was asked for")
    found: dict[str, NodeFacts] = {}
    for nodes, partition, state, features in zip(*[iter(cells)] * 4, strict=True):
        base, *flags = state.upper().split("+")
        view = NodeView(base, frozenset(flags))
        for node in hostlist.expand(nodes):
            others = found[node].partitions if node in found else frozenset()
            found[node] = NodeFacts(view, others | {partition}, frozenset(features.split(",")))
    return found


def satisfies(features: Collection[str], constraint: str) -> bool:
    """Whether one node meets a `--constraint`. Like Slurm, it reads from left to right."""

    def group(tokens: Iterator[str]) -> bool:
        result, either = True, False
        for token in tokens:
            if token in ")]":
                break
            if token in "&,|":
                either = token == "|"
                continue
            value = group(tokens) if token in "([" else token in features
            result = (result or value) if either else (result and value)
        return result

    plain = re.sub(r"\*[0-9]+", "", constraint)
    return group(iter(re.findall(r"[&,|()\[\]]|[^&,|()\[\]]+", plain)))
