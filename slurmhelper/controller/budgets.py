"""Holding the cluster and its accounts to their budgets."""

from dataclasses import asdict

from slurmhelper.controller.inputs import SubAccountsRead, Tick
from slurmhelper.controller.state import ClusterState
from slurmhelper.cost import sub_accounts
from slurmhelper.cost.account_budgets import assess
from slurmhelper.cost.budget import alarms
from slurmhelper.model.timestamps import Now


def tick(state: ClusterState, _: Tick, now: Now) -> None:
    costs, announced = state.costs, state.facts.budget_alarms
    stopped = costs.spending_stop
    costs.advance(now.wall, state.groups.owners)
    if costs.spending_stop != stopped:
        state.wake_all()
    passed = alarms(costs.standings)
    for type, standing in (each for key, each in passed.items() if key not in announced):
        message = f"80% of {standing.name} is spent"
        if type == "budget_exceeded":
            message = f"{standing.name} is used up, so no job starts on a paid dynamic node"
        state.announce(type, now, message, **asdict(standing))
    if not costs.spending_stop and any(key.startswith("budget_exceeded") for key in announced):
        message = "no budget is used up, so paid dynamic nodes take jobs again"
        state.announce("budget_restored", now, message)
    state.remember(budget_alarms=tuple(passed))
    _assess_accounts(state, now)


def see_sub_accounts(state: ClusterState, read: SubAccountsRead, now: Now) -> None:
    facts, charged = state.facts, state.costs.charged
    former = sub_accounts.after_change(
        facts.former_sub_accounts, facts.sub_accounts, read.below, charged, now.wall
    )
    state.remember(sub_accounts=read.below, former_sub_accounts=former)
    _assess_accounts(state, now)


def _assess_accounts(state: ClusterState, now: Now) -> None:
    facts = state.facts
    state.account_budgets = assess(
        state.settings.cost,
        state.costs.charged,
        facts.sub_accounts,
        now.wall,
        facts.former_sub_accounts,
    )
    current = state.account_budgets.standings
    passed = alarms(current)
    for type, standing in (each for key, each in passed.items() if key not in facts.account_alarms):
        message = f"80% of {standing.title} is spent"
        if type == "budget_exceeded":
            message = f"{standing.title} is used up, so its new jobs get no elastic node"
        state.announce(f"account_{type}", now, message, **asdict(standing))
    stopped = tuple(dict.fromkeys(each.account for each in current if each.exceeded))
    for account in (each for each in facts.stopped_accounts if each not in stopped):
        message = f"no budget of the account {account} is used up"
        state.announce("account_budget_restored", now, message, account=account)
    since = {k: facts.stopped_since.get(k, int(now.wall)) for k in state.account_budgets.stops}
    state.remember(account_alarms=tuple(passed), stopped_accounts=stopped, stopped_since=since)
