"""Reads the tree of accounts from slurmdbd."""

from slurmhelper.model.slurm_config import SlurmConfig
from slurmhelper.slurm.commands import Commands


async def parent_accounts(slurm: Commands) -> dict[str, str]:
    """Returns each account's parent. Without slurmdbd there are none: accounts are only names."""
    config = SlurmConfig.parse(await slurm.configuration())
    if not config.has_slurmdbd:
        return {}
    listed = await slurm.run(
        *("sacctmgr", "--noheader", "--parsable2", "show", "associations", "WOLimits"),
        *(f"Clusters={config.cluster}", "format=Account,ParentName"),
    )
    rows = (line.lower().partition("|") for line in listed.splitlines())
    return {"root": "root"} | {account: parent for account, _, parent in rows if parent}
