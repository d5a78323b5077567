"""Keeping what a sub-account has spent in its parent's budget after it is deleted or moved."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from slurmhelper.model.facts import FormerSubAccount

Tree = Mapping[str, Collection[str]]  # by account with a budget: all that is below it
Charged = Mapping[str, Mapping[str, float]]  # by account and day


def after_change(
    former: Iterable[FormerSubAccount], before: Tree, after: Tree, charged: Charged, now: float
) -> tuple[FormerSubAccount, ...]:
    """Adds the sub-accounts that have left, and drops those that are back."""
    left = (
        FormerSubAccount(parent, name, now, dict(charged.get(name, {})))
        for parent, names in before.items()
        for name in names
    )
    below = {(parent, name) for parent, names in after.items() for name in names}
    return tuple(sub for sub in (*former, *left) if (sub.parent, sub.name) not in below)


def after_charges(
    former: Iterable[FormerSubAccount], charged: Charged, since: float, month: str
) -> tuple[FormerSubAccount, ...]:
    """Takes in the charges for a stretch that began at `since`, and drops earlier months.

    Jobs are charged a little after they ran, so an account's last charges can follow its leaving.
    """
    return tuple(
        replace(sub, spent_on=dict(charged.get(sub.name, {}))) if since < sub.left_at else sub
        for sub in former
        if since < sub.left_at or any(day >= month for day in sub.spent_on)
    )
