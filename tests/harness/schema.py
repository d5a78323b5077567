import json
from importlib.resources import files

from cloudevents.core.formats.json import JSONFormat
from jsonschema import Draft202012Validator

SCHEMA = json.loads(files("slurmhelper.events").joinpath("schema.json").read_text())
_EVENT = Draft202012Validator(SCHEMA)


def check_events(events):
    """Each fits the shipped schema, and the CloudEvents SDK reads it."""
    for event in events:
        _EVENT.validate(event)
        parsed = JSONFormat().read(None, json.dumps(event))
        assert (parsed.get_id(), parsed.get_data()) == (event["id"], event["data"])
        assert parsed.get_extension("sequence") == event["sequence"]


def check_node_state(entry):
    _EVENT.evolve(schema=SCHEMA["$defs"]["node_state"]).validate(entry)
