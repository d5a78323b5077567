"""Settings that slurmctld runs with and that work against ours. No I/O."""

import re
from collections.abc import Iterator

from slurmhelper import hostlist
from slurmhelper.config.settings import Settings
from slurmhelper.model.capabilities import Capabilities
from slurmhelper.site.apply.live import Live
from slurmhelper.site.reading.finding import Finding
from slurmhelper.site.render.cluster import HARMFUL
from slurmhelper.slurm.commands import never_suspended

_CHECK = "settings"


def _number(value: str) -> int | None:
    match = re.match(r"[0-9]+", value)
    return int(match[0]) if match else None


def conflicting(
    settings: Settings, live: Live, slurm: Capabilities, refresh: str
) -> Iterator[Finding]:
    """`refresh` says how to bring our files up to date and into force."""
    seconds = _number(live.settings.get("SuspendTime", ""))
    if seconds is not None and seconds < 2**31:
        yield Finding(
            "error",
            _CHECK,
            f"SuspendTime={seconds} applies to the site's own nodes too: Slurm will take them for "
            "powered down, and nothing powers them up",
            refresh,
        )
    for key, what in (("ResumeRate", "created"), ("SuspendRate", "deleted")):
        if rate := _number(live.settings.get(key, "")):
            message = f"{key}={rate} lets only that many nodes be {what} in a minute"
            yield Finding("warning", _CHECK, message, f"set {key}=0 in slurm.conf")
    for key, (names, why) in HARMFUL.items():
        for item in sorted(live.items(key).intersection(names)):
            yield Finding("error", _CHECK, f"{item} is in {key}: {why}", refresh)
    if settings.npu_nodesets and "bf_licenses" in live.items("SchedulerParameters"):
        yield Finding(
            "error",
            _CHECK,
            "bf_licenses stops the main scheduler at an NPU job that waits for its placement",
            "remove it from SchedulerParameters",
        )
    if not slurm.shows_cloud_nodes and "cloud" not in live.items("PrivateData"):
        message = f"PrivateData lacks cloud, so Slurm {slurm} hides powered-down nodes"
        yield Finding("error", _CHECK, message, refresh)
    if exempt := [n for n in settings.nodesets if n.lower() in live.items("SuspendExcParts")]:
        message = f"SuspendExcParts keeps idle nodes of {', '.join(exempt)} from being deleted"
        yield Finding("error", _CHECK, message, "remove our partitions from it")
    exempt_nodes = never_suspended(live.settings.get("SuspendExcNodes", ""))
    wrong: dict[bool, list[str]] = {True: [], False: []}
    for group in settings.groups:
        wrong[group.static] += [n for n in group.nodes if (n in exempt_nodes) != group.static]
    if wrong[True]:
        message = f"SuspendExcNodes lacks the static nodes {hostlist.fold(wrong[True])[:200]}"
        yield Finding("error", _CHECK, message, refresh)
    if wrong[False]:
        message = f"SuspendExcNodes keeps {hostlist.fold(wrong[False])[:200]} from being deleted"
        yield Finding("warning", _CHECK, message, f"remove them from it, and {refresh}")
