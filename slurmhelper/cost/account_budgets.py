"""How much of each account's budgets is spent, and which accounts that stops."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo

from slurmhelper.config.cost import Cost
from slurmhelper.cost.budget import Standing, standings_against
from slurmhelper.model.facts import FormerSubAccount
from slurmhelper.model.timestamps import timestamp


@dataclass(frozen=True)
class AccountStanding(Standing):
    account: str
    until: str  # when the next period begins
    stopped: bool

    @property
    def title(self) -> str:
        return f"the {self.budget} budget of the account {self.account}"

    @property
    def key(self) -> str:
        return f"{super().key} {self.account}"


@dataclass(frozen=True)
class Stop:
    """Why an account's jobs are kept off our nodes. Anyone may know it."""

    reason: str
    until: int


@dataclass(frozen=True)
class AccountBudgets:
    standings: list[AccountStanding] = field(default_factory=list)
    stops: Mapping[str, Stop] = field(default_factory=dict)  # by account, and by sub-account


def assess(
    cost: Cost,
    charged: Mapping[str, Mapping[str, float]],
    sub_accounts: Mapping[str, Collection[str]],
    now: float,
    former: Collection[FormerSubAccount] = (),
) -> AccountBudgets:
    """`charged` is by account and day."""
    today, found = datetime.fromtimestamp(now, cost.zone).date(), []
    stops: dict[str, Stop] = {}
    for account, limits in cost.accounts.items():
        members = {account, *sub_accounts.get(account, ())}
        spent_on: dict[str, float] = defaultdict(float)
        left_behind = (sub.spent_on for sub in former if sub.parent == account)
        for days in (*(charged.get(member, {}) for member in members), *left_behind):
            for day, amount in days.items():
                spent_on[day] += amount
        for each in standings_against(limits.budgets, cost.currency, spent_on, today.isoformat()):
            end = _next_period(each.budget, today, cost.zone)
            standing = AccountStanding(
                **vars(each), account=account, until=timestamp(end), stopped=each.exceeded
            )
            found.append(standing)
            for member in members if each.exceeded else ():
                if member not in stops or stops[member].until < end:
                    stops[member] = Stop(f"{standing.title} is used up", end)
    return AccountBudgets(found, stops)


def _next_period(budget: str, today: date, zone: tzinfo) -> int:
    first = today + timedelta(1)
    if budget == "monthly":
        first = (today.replace(day=1) + timedelta(31)).replace(day=1)
    return int(datetime.combine(first, time(), zone).timestamp())


def descendants(parents: Mapping[str, str], accounts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """All that is below each of these accounts, for those that have any."""
    below: dict[str, list[str]] = {account: [] for account in accounts}
    for child in sorted(parents):
        above, seen = child, {child}
        while (above := parents.get(above, child)) not in seen:
            seen.add(above)
            if above in below:
                below[above].append(child)
    return {account: tuple(children) for account, children in below.items() if children}


def unknown_accounts(parents: Mapping[str, str], accounts: Iterable[str]) -> str | None:
    """Names the accounts that slurmdbd lacks. `parents` is empty only without slurmdbd."""
    unknown = [name for name in accounts if parents and name not in parents]
    if not unknown:
        return None
    return (
        f"cost.accounts has a budget for {', '.join(unknown)}, and slurmdbd has no such account in "
        "this cluster: correct the name, or run `sacctmgr add account` first"
    )
