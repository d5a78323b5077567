"""Names and labels. Google allows only lower case, and Slurm's names are freer than that.

A resource is named STEM-FCCCCTTTTTT. F is `n` when the stem is the node's name and `x` when it only
resembles it, CCCC marks the cluster, and TTTTTT makes each generation's name its own.
"""

import hashlib
import re
from collections.abc import Mapping

from slurmhelper.config.settings import Settings

CLUSTER = "slurmhelper-cluster"
INSTALLATION = "slurmhelper-installation"
NODESET = "slurmhelper-nodeset"
TEMPLATE = "slurmhelper-template"
HELD = "slurmhelper-held"
GROUP = "slurmhelper-group"  # on the hosts of a slice, also a metadata key
# Metadata keys, which the start-up script reads.
NODES = "slurmhelper-nodes"
PREEMPTION = "slurmhelper-preemption"

JOB_GROUP = "slurmhelper-flex"  # the stem of the instance group of a job's flex-start VMs

_LONGEST_STEM = 51
_NAME = re.compile(r"([a-z][-a-z0-9]*)-([nx])([0-9a-f]{4})[0-9a-f]{6}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Names:
    def __init__(self, settings: Settings) -> None:
        self.cluster_label = settings.cluster.lower()
        self.installation = settings.installation
        self._mark = digest(settings.cluster)[:4]
        self.label_filter = f'labels.{CLUSTER} = "{self.cluster_label}"'
        self.name_filter = f"name eq .*-[nx]{self._mark}[0-9a-f]+"  # for what has no labels
        self._nodesets = {name.lower(): name for name in settings.nodesets}

    def of(self, node: str, token: str) -> str:
        stem = re.sub("[^a-z0-9]", "-", node.lower())
        stem = (stem if stem[0].isalpha() else f"n{stem}")[:_LONGEST_STEM]
        return f"{stem}-{'n' if stem == node else 'x'}{self._mark}{digest(f'{node} {token}')[:6]}"

    def is_ours(self, name: str) -> bool:
        """A copy of one of our instances has our labels, but not such a name."""
        match = _NAME.fullmatch(name)
        return match is not None and match[3] == self._mark

    def labels(self, nodeset: str, template: str) -> dict[str, str]:
        owner = {CLUSTER: self.cluster_label, INSTALLATION: self.installation}
        return owner | {NODESET: nodeset.lower(), TEMPLATE: template}

    def owns(self, name: str, labels: Mapping[str, str]) -> bool:
        return labels.get(CLUSTER) == self.cluster_label and self.is_ours(name)

    def nodeset(self, labels: Mapping[str, str]) -> str:
        label = labels.get(NODESET, "")
        return self._nodesets.get(label, label)


def node_in(name: str) -> str | None:
    match = _NAME.fullmatch(name)
    return match[1] if match and match[2] == "n" else None


def is_job_group(name: str) -> bool:
    return node_in(name) == JOB_GROUP


def last_part(path: str) -> str:
    return path.rpartition("/")[2]
