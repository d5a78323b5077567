"""Events, their CloudEvents 1.0 form, and a node's entry in `status` and its retained topic."""

import json
import re
from dataclasses import dataclass
from typing import Any

from slurmhelper.lifecycle.decision import Notice
from slurmhelper.lifecycle.notices import timestamp
from slurmhelper.lifecycle.record import Record

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_.-]")


@dataclass(frozen=True, slots=True)
class Event:
    type: str  # without the `slurmhelper.` in front
    topic: str  # below `events/`
    subject: str
    time: float
    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class StoredEvent:
    sequence: int
    event: Event


def node_events(notice: Notice, now: float) -> list[Event]:
    record, group = notice.record, notice.record.group
    nodes = notice.instance_ids if notice.type == "orphan" else group.nodes
    return [
        Event(
            f"node.{notice.type}",
            f"node/{_level(group.nodeset)}/{_level(node)}",
            node,
            now,
            {
                "node": node,
                "nodeset": group.nodeset,
                "from": notice.previous,
                "to": record.state,
                "cause": notice.cause,
                "message": notice.message,
                "jobs": list(notice.jobs),
                "slice": group.slice,
                "instance_id": notice.instance_ids.get(node),
                **notice.details,
            },
        )
        for node in nodes
    ]


def _level(name: str) -> str:
    """One topic level. An orphan's names come from the provider, so they can be anything."""
    return _NOT_IN_NAMES.sub("_", name)[:255] or "_"


def cluster_event(type: str, cluster: str, now: float, message: str, **data: Any) -> Event:
    return Event(f"cluster.{type}", "cluster", cluster, now, {"message": message, **data})


def cloud_event(stored: StoredEvent, cluster: str, store_id: str) -> dict[str, Any]:
    event = stored.event
    return {
        "specversion": "1.0",
        # The store's id keeps this unique when a lost store makes the sequence begin again.
        "id": f"{store_id}-{stored.sequence}",
        "source": f"slurmhelper/{cluster}",
        "type": f"slurmhelper.{event.type}",
        "subject": event.subject,
        "time": timestamp(event.time),
        "datacontenttype": "application/json",
        "sequence": f"{stored.sequence:020}",
        "data": event.data,
    }


def node_entry(record: Record, node: str) -> dict[str, Any]:
    return {
        "node": node,
        "nodeset": record.group.nodeset,
        "state": record.state,
        "state_message": record.message,
        "slice": record.group.slice,
        "instance_id": record.instance_id(node),
        "since": timestamp(record.since),
    }


def encode(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))
