"""Each file in stores/ is a dump of what a daemon wrote in that format. They are never edited."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from slurmhelper.lifecycle.record import Record
from slurmhelper.store.database import Store
from slurmhelper.store.migrations import STEPS

STORES = Path(__file__).with_name("stores")


def within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(within, part, whole))
    return part == whole


@pytest.mark.parametrize("version", range(1, len(STEPS) + 1))
def test_a_store_of_every_format_opens_whole(tmp_path, version):
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript((STORES / f"{version}.sql").read_text())
        records = [json.loads(text) for (text,) in db.execute("SELECT record FROM groups")]
        facts = {name: json.loads(text) for name, text in db.execute("SELECT * FROM facts")}
        events = [json.loads(text) for (text,) in db.execute("SELECT data FROM events")]
        spans = {node for (node,) in db.execute("SELECT node FROM spans")}
    assert all([records, facts, events, spans])

    with contextlib.closing(Store(tmp_path / "store.db", "test", 0)) as store:
        assert within(records, TypeAdapter(list[Record]).dump_python(store.records(), mode="json"))
        assert within(facts, store.facts())
        assert within(events, [each.event.data for each in store.events_after(0, 1000)])
        assert (store.last_sequence(), store.spans().keys()) == (len(events), spans)
