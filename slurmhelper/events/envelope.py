"""An event's CloudEvents 1.0 form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from slurmhelper.model.events import StoredEvent
from slurmhelper.model.private_fields import written
from slurmhelper.model.timestamps import timestamp


@dataclass(frozen=True, slots=True)
class CloudEvent:
    specversion: str
    id: str
    source: str
    type: str
    subject: str
    time: str
    datacontenttype: str
    sequence: str
    data: Mapping[str, object]


def cloud_event(stored: StoredEvent, cluster: str, store_id: str) -> CloudEvent:
    event = stored.event
    return CloudEvent(
        specversion="1.0",
        # A lost store begins the sequence again, and a restored one repeats a part of it.
        id=f"{store_id}-{stored.sequence}" + (f"-{stored.writer}" if stored.writer else ""),
        source=f"slurmhelper/{cluster}",
        type=f"slurmhelper.{event.type}",
        subject=event.subject,
        time=timestamp(event.time),
        datacontenttype="application/json",
        sequence=f"{stored.sequence:020}",
        data=event.data,
    )


def encode(document: object) -> str:
    """A dataclass, a path or a date may stand anywhere in it."""
    return _ENCODER.encode(document)


def published(document: object) -> str:
    """Encodes it for a reader: the private fields that are left in it become words."""
    return written(encode(document), escape=lambda words: encode(words)[1:-1])


def as_json(value: Any) -> object:
    if isinstance(value, Path | date):
        return str(value)
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=as_json)
