"""Tells the state which accounts are below those that have a budget."""

from slurmhelper.controller.inputs import SubAccountsRead
from slurmhelper.cost.account_budgets import descendants, unknown_accounts
from slurmhelper.runtime.runner import Next
from slurmhelper.runtime.writer import Writer
from slurmhelper.slurm.accounts import parent_accounts
from slurmhelper.slurm.commands import Commands

_INTERVAL = 60.0


class SubAccounts:
    def __init__(self, writer: Writer, slurm: Commands) -> None:
        self.problem: str | None = None  # names the accounts that slurmdbd lacks
        self._writer = writer
        self._slurm = slurm

    async def turn(self) -> Next:
        state = self._writer.state
        accounts = state.settings.cost.accounts
        parents = await parent_accounts(self._slurm) if accounts else {}
        self.problem, below = unknown_accounts(parents, accounts), descendants(parents, accounts)
        if accounts and below != state.facts.sub_accounts:
            await self._writer.submit(SubAccountsRead(below))
        return Next(_INTERVAL)
