"""Checks of the settings that slurmctld runs with. No I/O."""

import re
from collections.abc import Collection, Iterator, Mapping

from slurmhelper import hostlist
from slurmhelper.cli.doctor.finding import Finding
from slurmhelper.config.settings import Settings
from slurmhelper.slurm.capabilities import Capabilities

_CHECK = "settings"
_OVERRIDDEN = (
    "make our Include the last line of slurm.conf, render again with --slurm-conf, "
    "and restart slurmctld"
)
_PROGRAMS = (
    "ResumeProgram",
    "SuspendProgram",
    "ResumeFailProgram",
    "PrologSlurmctld",
    "TaskProlog",
)
_LISTS = ("GresTypes", "JobSubmitPlugins", "Licenses", "SlurmctldParameters")
_TIMERS = ("SuspendTime", "ResumeTimeout", "SuspendTimeout")


def _items(value: str) -> set[str]:
    return {item.strip().lower().removeprefix("job_submit/") for item in value.split(",")}


def _number(value: str) -> int | None:
    match = re.match(r"[0-9]+", value)
    return int(match[0]) if match else None


def _fields(line: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(\S*)", line))


def not_in_force(rendered: str, live: Mapping[str, str], partitions: str) -> Iterator[Finding]:
    """`partitions` is what `scontrol --oneliner show partition` prints."""
    shown = {each.get("PartitionName"): each for each in map(_fields, partitions.splitlines())}
    for line in rendered.splitlines():
        key, _, value = line.partition("=")
        # A key that can be repeated is shown as Key[0], Key[1] and so on.
        found = [text for name, text in live.items() if name.partition("[")[0] == key]
        wanted = _items(value) if key in _LISTS else {value.lower()} if key in _PROGRAMS else set()
        if found and (missing := wanted - _items(",".join(found))):
            message = f"slurmctld runs with {key}={found[-1]}, without {','.join(sorted(missing))}"
            yield Finding("error", _CHECK, message, _OVERRIDDEN)
        if key == "PartitionName":
            yield from _partition(_fields(line), shown)


def _partition(
    ours: Mapping[str, str], shown: Mapping[str | None, Mapping[str, str]]
) -> Iterator[Finding]:
    name = ours["PartitionName"]
    if name not in shown:
        yield Finding("error", _CHECK, f"slurmctld has no partition {name}", _OVERRIDDEN)
        return
    for key in _TIMERS:
        if key in ours and (value := shown[name].get(key, "GLOBAL")) != ours[key]:
            message = f"the partition {name} has {key}={value}, and needs {ours[key]}"
            yield Finding("error", _CHECK, message, _OVERRIDDEN)


def missing_nodes(settings: Settings, known: Collection[str]) -> Iterator[Finding]:
    if missing := [node for group in settings.groups for node in group.nodes if node not in known]:
        message = f"slurmctld does not show the nodes {hostlist.fold(missing)[:200]}"
        yield Finding("error", _CHECK, message, _OVERRIDDEN)


def conflicting(
    settings: Settings, live: Mapping[str, str], slurm: Capabilities
) -> Iterator[Finding]:
    def items(key: str) -> set[str]:
        return _items(live.get(key, ""))

    if (seconds := _number(live.get("SuspendTime", ""))) is not None and seconds < 2**31:
        yield Finding(
            "error",
            _CHECK,
            f"SuspendTime={seconds} applies to the site's own nodes too: Slurm will take them for "
            "powered down, and nothing powers them up",
            "remove SuspendTime from slurm.conf; our partitions have their own",
        )
    for key, what in (("ResumeRate", "created"), ("SuspendRate", "deleted")):
        if rate := _number(live.get(key, "")):
            message = f"{key}={rate} lets only that many nodes be {what} in a minute"
            yield Finding("warning", _CHECK, message, f"set {key}=0 in slurm.conf")
    if "idle_on_node_suspend" in items("SlurmctldParameters"):
        yield Finding(
            "error",
            _CHECK,
            "idle_on_node_suspend clears DRAIN at power-down, so stopped nodes return to service",
            "remove it from SlurmctldParameters, and render again",
        )
    if settings.npu_nodesets and "bf_licenses" in items("SchedulerParameters"):
        yield Finding(
            "error",
            _CHECK,
            "bf_licenses stops the main scheduler at an NPU job that waits for its placement",
            "remove it from SchedulerParameters",
        )
    if not slurm.shows_cloud_nodes and "cloud" not in items("PrivateData"):
        message = f"PrivateData lacks cloud, so Slurm {slurm} hides powered-down nodes"
        yield Finding("error", _CHECK, message, _OVERRIDDEN)
    if exempt := [name for name in settings.nodesets if name.lower() in items("SuspendExcParts")]:
        message = f"SuspendExcParts keeps idle nodes of {', '.join(exempt)} from being deleted"
        yield Finding("error", _CHECK, message, "remove our partitions from it")
    yield from _exempt_nodes(settings, live.get("SuspendExcNodes", ""))


def _exempt_nodes(settings: Settings, listed: str) -> Iterator[Finding]:
    try:
        # Nodes before a `:count` are a pool, of which only some are kept up.
        exempt = set(hostlist.expand(re.split(r":[0-9]+", listed)[-1]))
    except hostlist.HostlistError:
        return
    wrong: dict[bool, list[str]] = {True: [], False: []}
    for group in settings.groups:
        wrong[group.static] += [n for n in group.nodes if (n in exempt) != group.static]
    if wrong[True]:
        message = f"SuspendExcNodes lacks the static nodes {hostlist.fold(wrong[True])[:200]}"
        yield Finding("error", _CHECK, message, _OVERRIDDEN)
    if wrong[False]:
        message = f"SuspendExcNodes keeps {hostlist.fold(wrong[False])[:200]} from being deleted"
        yield Finding("warning", _CHECK, message, "remove them from it, and render again")
