"""The answer to `status`."""

from typing import Any

from slurmhelper.daemon.cycle import Cycle
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.journal import Journal
from slurmhelper.events.envelope import node_entry
from slurmhelper.events.publisher import Publisher
from slurmhelper.hostlist import natural_key
from slurmhelper.lifecycle.notices import timestamp

_AT_REST = ("in service", "waiting for a job", "")


def problems(
    fleet: Fleet, cycle: Cycle, journal: Journal, publisher: Publisher | None
) -> dict[str, str]:
    """What is wrong at the moment, by the part that it is wrong with."""
    found = {
        "slurm": cycle.slurm_problem,
        "store": journal.problem,
        "broker": publisher.problem if publisher else None,
    }
    for name in fleet.settings.providers:
        if (listing := fleet.sightings.listings.get(name)) and listing.fault:
            found[f"provider {name}"] = f"{listing.fault.kind}: {listing.fault.message}"
    return {part: problem for part, problem in found.items() if problem}


def embargoes(fleet: Fleet) -> list[dict[str, Any]]:
    health = fleet.embargoes.health
    return [
        {
            "nodeset": name,
            "reason": reason,
            "until": timestamp(health[name].until)
            if name in health and health[name].until
            else None,
        }
        for name, reason in fleet.embargoes.in_force.items()
    ]


def nodes(fleet: Fleet) -> dict[str, Any]:
    """Configured nodes in the configuration's order, then those on their way out."""
    records = dict(fleet.roster.records)
    ordered = [records.pop(group.name) for group in fleet.settings.groups if group.name in records]
    ordered += [records[name] for name in sorted(records, key=natural_key)]
    entries, activity, requests = [], {}, {}
    for record in ordered:
        if record.state is None:
            continue
        reason = fleet.agenda.reasons.get(record.group.name, "")
        for node in record.group.nodes:
            entries.append(node_entry(record, node))
            if reason not in _AT_REST and reason != record.message:
                activity[node] = reason
            if record.request:
                requests[node] = record.request.action
    return {"nodes": entries, "activity": activity, "requests": requests}
