import json
import re
import signal

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness.cluster import CPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


def test_an_event_is_a_cloudevent_on_its_nodes_topic_and_the_state_is_retained(lab):
    cluster = lab(cpu=dynamic(CPU, 2))
    job = cluster.sbatch("-w", "cpu-1")
    event = cluster.moved("cpu-1", "CREATING")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["time"])
    assert (event["source"], event["sequence"]) == ("slurmhelper/test", "00000000000000000001")
    assert event["data"] == {
        "node": "cpu-1",
        "nodeset": "cpu",
        "from": "UNPROVISIONED",
        "to": "CREATING",
        "cause": "job",
        "message": f"job {job.id} needs this node",
        "jobs": [job.id],
        "slice": None,
        "instance_id": None,
        "provider": None,
    }
    cluster.moved("cpu-1", "ACTIVE")
    topics = {m.topic for m in cluster.broker.messages if "/events/" in m.topic}
    assert topics == {"slurmhelper/test/events/node/cpu/cpu-1"}
    assert cluster.retained("events/node/cpu/cpu-1") is None
    for entry in json.loads(cluster.cli("status", "--json").stdout)["nodes"]:
        until(lambda e=entry: cluster.retained_state(e["node"]) == e, "the retained state")


def test_status_goes_offline_by_last_will_and_on_a_clean_stop(lab):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    for how in (signal.SIGKILL, signal.SIGTERM):
        until(lambda: cluster.retained("status") == "online", "online")
        cluster.lab.kill(Part.DAEMON, how)
        until(lambda: cluster.retained("status") == "offline", "offline")
        assert list(cluster.slurmds()) == ["cpu-0"]
        cluster.lab.start(Part.DAEMON)


def test_events_written_while_the_broker_is_away_arrive_in_order(lab):
    cluster = lab(cpu=dynamic(CPU, 3, idle_timeout=1))
    cluster.lab.kill(Part.BROKER, signal.SIGTERM)
    cluster.sbatch("-N3").reaches("COMPLETED")
    cluster.reaches("cpu-[0-2]", "UNPROVISIONED")
    cluster.restart("daemon")
    assert cluster.ask("health")["undelivered"] == 12
    until(lambda: "broker" in cluster.ask("health")["problems"], "the outage to be reported")

    cluster.lab.start(Part.BROKER)
    until(lambda: len(cluster.events()) == 12, "the backlog")
    assert [int(event["sequence"]) for event in cluster.events()] == list(range(1, 13))
    until(lambda: cluster.ask("health")["undelivered"] == 0, "the acknowledgements")


def test_an_idle_daemon_restores_retained_state_on_a_broker_that_lost_it(lab):
    cluster = lab(cpu=dynamic(CPU))
    until(lambda: cluster.retained_state("cpu-0"), "the first state")
    cluster.lab.kill(Part.BROKER)
    for saved in (cluster.folder / "broker").iterdir():
        saved.unlink()
    cluster.lab.start(Part.BROKER)
    until(lambda: cluster.retained_state("cpu-0") == cluster.entry("cpu-0"), "the state again")
    assert cluster.retained("status") == "online"


def test_without_an_mqtt_section_events_are_only_stored(lab):
    cluster = lab(cpu=static(CPU), daemon=False)
    cluster.edit(lambda config: config.pop("mqtt"))
    cluster.lab.start(Part.DAEMON)
    cluster.reaches("cpu-0", "ACTIVE")
    until(lambda: cluster.ask("health")["last_sequence"] == 2, "two stored events")
    assert cluster.retained("status") is None
