"""How much of each budget is spent, and when that is news."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slurmhelper.config.cost import Cost
from slurmhelper.model.private_fields import private

_WARNING_SHARE = 0.8


@dataclass(frozen=True)
class Standing:
    budget: str  # daily or monthly
    period: str  # such as 2027-01-31 or 2027-01
    limit: float
    spent: float
    currency: str

    @property
    def exceeded(self) -> bool:
        return self.spent >= self.limit

    @property
    def stage(self) -> float:
        """The last threshold that is passed, which anyone may know."""
        return max(share for share in (0, _WARNING_SHARE, 1) if self.spent >= self.limit * share)

    @property
    def title(self) -> str:
        """For anyone: amounts are for administrators."""
        return f"the {self.budget} budget"

    @property
    def name(self) -> str:
        return self.title + private("amount", f"{self.limit:.15g} {self.currency}")

    @property
    def key(self) -> str:
        return f"{self.period} {self.limit}"


def standings(cost: Cost, spent_on: Mapping[str, float], today: str) -> list[Standing]:
    return standings_against(cost.budgets, cost.currency, spent_on, today)


def standings_against(
    limits: Mapping[str, float], currency: str, spent_on: Mapping[str, float], today: str
) -> list[Standing]:
    found = []
    for budget, limit in limits.items():
        period = today if budget == "daily" else today[:7]
        spent = sum(amount for day, amount in spent_on.items() if day.startswith(period))
        found.append(Standing(budget, period, limit, round(spent, 6), currency))
    return found


def stop_reason(current: list[Standing]) -> str | None:
    return next((f"{each.title} is used up" for each in current if each.exceeded), None)


def alarms(current: Iterable[Standing]) -> dict[str, tuple[str, Standing]]:
    """Every threshold that is passed, under a key that lasts as long as its period and limit."""
    return {
        f"{type} {each.key}": (type, each)
        for each in current
        for type, share in (("budget_warning", _WARNING_SHARE), ("budget_exceeded", 1))
        if each.spent >= each.limit * share
    }
