"""Reading the site's rules of preemption."""

from slurmhelper.model.preemption import Preemption
from slurmhelper.model.slurm_config import SlurmConfig
from slurmhelper.slurm.commands import Commands

_PATIENCE = 5.0  # for slurmdbd, which jobs must not wait for


async def read_preemption(slurm: Commands, live: SlurmConfig) -> Preemption:
    kind, usual = live.preempt_type, live.preempt_mode
    if kind == "preempt/qos":
        argv = ("sacctmgr", "--noheader", "--parsable2", "show", "qos")
        text = await slurm.run(*argv, "format=name,preempt,preemptmode", timeout=_PATIENCE)
        rows = [row for line in text.splitlines() if len(row := line.split("|")) == 3]
        ended = {name for name, _, mode in rows if _frees_devices(mode, usual)}
        pairs = ((a, b) for a, others, _ in rows for b in others.split(",") if b in ended)
        return Preemption(True, frozenset(pairs))
    if kind == "preempt/partition_prio":
        layout = "--Format=PartitionName: ,PriorityTier: ,PreemptMode:"
        text = await slurm.run("sinfo", "--all", "--noheader", layout)
        rows = [row for line in text.splitlines() if len(row := line.split()) == 3]
        lower = [(name, int(tier)) for name, tier, mode in rows if _frees_devices(mode, usual)]
        pairs = ((a, b) for a, above, _ in rows for b, tier in lower if int(above) > tier)
        return Preemption(False, frozenset(pairs))
    return Preemption()


def _frees_devices(mode: str, usual: str) -> bool:
    """A suspended job keeps them."""
    modes = set(mode.upper().split(",")) - {"WITHIN", "GANG", "CLUSTER", ""}
    return not (modes or set(usual.upper().split(","))).isdisjoint(("CANCEL", "REQUEUE"))
