"""Adding usage up by nodeset, node, provider or day, and charges by who pays them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from slurmhelper.cost.meter import HOUR, Usage, UsageKind
from slurmhelper.hostlist import natural_key

UsageGrouping = Literal["nodeset", "node", "provider", "day"]
PayerGrouping = Literal["account", "user", "job"]
Grouping = UsageGrouping | PayerGrouping
JOBS = "jobs"
# A report can have a hundred thousand of these, and as mappings they would take twice as long.
JobRow = tuple[str, str, str, str, float, float]
Factors = tuple[float, float]  # for node-hours, and for amounts
JOB_COLUMNS = ("job", "user", "account", "provider", "node_hours", "total")
UNCOMPARED = ("node", "provider")  # These have no always-on cost of their own.
# The rows for what no job used: from the kind that is stored to the kind that is shown.
_UNUSED = {
    UsageKind.BUSY: "unallocated",
    UsageKind.IDLE: "idle",
    UsageKind.WARM: "warm",
    UsageKind.OVERHEAD: "boot_and_teardown",
    UsageKind.STOPPED: "stopped",
}
_NOISE = 1e-6  # in node-hours
_CHARGES = ("busy", "idle", "disks", "boot_and_teardown")
_HOURS = ("busy_hours", "idle_hours", "stopped_hours", "boot_and_teardown_hours")


class Summary(NamedTuple):
    rows: list[dict[str, str | float]]
    total: dict[str, float]


class Days(NamedTuple):
    """Both are included."""

    first: str = ""
    last: str = "9999"


class ChargeRow(NamedTuple):
    kind: str
    name: str
    node_hours: float
    amount: float


def by_payer(
    charged: Sequence[ChargeRow],
    by: PayerGrouping,
    jobs: Sequence[JobRow],
    whole: tuple[float, float] | None,
) -> Summary:
    """`whole` is the hours and the cost of all usage, which the rows and `jobs` add up to."""
    paid = sorted((e for e in charged if e.kind == JOBS), key=lambda each: natural_key(each.name))
    rest = [
        each._replace(kind=shown)
        for kind, shown in _UNUSED.items()
        for each in charged
        if each.kind == kind
    ]
    hours, amount = _sums(charged)
    if by == "job":
        left = [_sums(paid)[0] - sum(each[-2] for each in jobs)]
        left.append(_sums(paid)[1] - sum(each[-1] for each in jobs))
        # Each job's figures are rounded.
        rest = [ChargeRow("older_jobs", "", *left)] * (left[0] > _NOISE * (len(jobs) + 1)) + rest
    if whole and abs(whole[0] - hours) > _NOISE:
        rest.append(ChargeRow("unattributed", "", whole[0] - hours, whole[1] - amount))
        hours, amount = whole
    rows = [] if by == "job" else [_row(by, e.name or "(no account)", e) for e in paid]
    rows += (_row(by, f"({each.kind.replace('_', ' ')})", each) for each in rest)
    return Summary(rows, {"node_hours": round(hours, 6), "total": round(amount, 6)})


def spreading_factors(everyone: Sequence[ChargeRow]) -> Factors | None:
    """Returns what makes the jobs' figures add up to all these charges, unused time included.

    If no job has cost anything, there is nothing to share that time out by.
    """
    hours, amount = _sums([row for row in everyone if row.kind == JOBS])
    all_hours, all_amount = _sums(everyone)
    return (all_hours / hours, all_amount / amount) if amount else None


def spread(charged: Iterable[ChargeRow], factors: Factors) -> list[ChargeRow]:
    """Returns the rows of jobs, each with its part of the time that no job used."""
    return [
        row._replace(node_hours=row.node_hours * factors[0], amount=row.amount * factors[1])
        for row in charged
        if row.kind == JOBS
    ]


def _sums(rows: Sequence[ChargeRow]) -> tuple[float, float]:
    return sum(each.node_hours for each in rows), sum(each.amount for each in rows)


def _row(by: PayerGrouping, name: str, charged: ChargeRow) -> dict[str, str | float]:
    whose = {"user": "", "account": "", "provider": ""} if by == "job" else {}
    figures = {"node_hours": round(charged.node_hours, 6), "total": round(charged.amount, 6) + 0.0}
    return {by: name, "kind": charged.kind, **whose, **figures}


def summarise(usage: Iterable[Usage], by: UsageGrouping) -> Summary:
    rows: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    total: dict[str, float] = defaultdict(float)
    for each in usage:
        _add(total, each)
        if by not in UNCOMPARED or each.phase is not UsageKind.ALWAYS_ON:
            _add(rows[getattr(each, by) or "(not recorded)"], each)
    return Summary(
        [
            {by: name, **_figures(rows[name], compared=by not in UNCOMPARED)}
            for name in sorted(rows, key=natural_key)
        ],
        _figures(total, compared=True),
    )


def _add(sums: dict[str, float], usage: Usage) -> None:
    if usage.phase is UsageKind.ALWAYS_ON:
        sums["always_on"] += usage.compute + usage.disks
    else:
        sums[f"{usage.phase}_hours"] += usage.seconds / HOUR
        sums[usage.phase] += usage.compute
        sums["disks"] += usage.disks


def _figures(sums: dict[str, float], *, compared: bool) -> dict[str, float]:
    figures = {key: sums[key] for key in (*_HOURS, *_CHARGES)}
    figures["total"] = sum(sums[key] for key in (*_CHARGES, "warm"))
    if compared:
        figures |= {"always_on": sums["always_on"], "saving": sums["always_on"] - figures["total"]}
    figures |= {key: sums[key] for key in ("warm_hours", "warm")}
    return {key: round(value, 6) + 0.0 for key, value in figures.items()}  # Never -0.0.
