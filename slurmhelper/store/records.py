"""Records, facts and job effects as the JSON that the store keeps."""

import json
from collections.abc import Iterable

from pydantic import TypeAdapter

from slurmhelper.events.envelope import encode
from slurmhelper.model.effects import JobEffect
from slurmhelper.model.facts import Facts
from slurmhelper.model.jobs import Share
from slurmhelper.model.record import Record

_RECORD = TypeAdapter(Record)
_FACTS = TypeAdapter(Facts)
_JOB_EFFECT = TypeAdapter(JobEffect)
_SHARES = TypeAdapter(tuple[Share, ...])


def dump_record(record: Record) -> str:
    fields = _RECORD.dump_python(record, exclude_defaults=True)
    fields["phase"]["kind"] = record.phase.kind
    return encode(fields)


def load_record(name: str, text: bytes) -> Record:
    """Raises ValueError if it is damaged."""
    record = _RECORD.validate_python(json.loads(text))
    if record.group.name != name or not record.group.nodes:
        raise ValueError("it is not the record of this group")
    return record


def load_facts(rows: Iterable[tuple[str, str]]) -> Facts:
    return _FACTS.validate_python({name: json.loads(value) for name, value in rows})


def load_job_effect(text: str) -> JobEffect:
    return _JOB_EFFECT.validate_python(json.loads(text))


def load_shares(text: str) -> tuple[Share, ...]:
    return _SHARES.validate_python(json.loads(text))
