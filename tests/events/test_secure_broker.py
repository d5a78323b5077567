"""A mosquitto that demands TLS, a client certificate and a password, with the example ACL."""

import json
import os
import pwd
import subprocess

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness.cluster import CPU, dynamic
from tests.harness.programs import CONF, listens, program
from tests.harness.schema import check_events
from tests.harness.waiting import until

pytestmark = [pytest.mark.tools, pytest.mark.long]


PASSWORD = "correct hörse"


def certify(folder, name, *options):
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
    files = ("-keyout", f"{name}.key", "-out", f"{name}.pem")
    argv = [program("openssl"), "req", "-x509", *key, *files, "-subj", f"/CN={name}", *options]
    subprocess.run(argv, cwd=folder, check=True, capture_output=True)


@pytest.fixture
def secured(lab, background):
    """A lab whose daemon is set up for that broker, and is not yet started."""
    cluster = lab(cpu=dynamic(CPU), daemon=False)
    folder, port = cluster.folder, cluster.layout.spare_ports[0]
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    for name in ("ca", "stranger"):
        certify(folder, name, "-addext", "keyUsage=critical,keyCertSign")
    certify(folder, "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certify(folder, "client", *signed)
    (folder / "passwords").touch(0o600)
    for user in ("slurmhelper", "monitor"):
        cluster.run(program("mosquitto_passwd"), "-b", "passwords", user, PASSWORD)
    (folder / "password").touch(0o600)
    (folder / "password").write_text(f"{PASSWORD}\r\n")
    (folder / "secure.conf").write_text(
        f"listener {port} 127.0.0.1\nuser {pwd.getpwuid(os.getuid()).pw_name}\n"
        "cafile ca.pem\ncertfile broker.pem\nkeyfile broker.key\nrequire_certificate true\n"
        f"password_file passwords\nacl_file {CONF}/mosquitto.acl\n"
    )
    background(program("mosquitto"), "-c", "secure.conf", cwd=folder)
    until(lambda: listens(port), "the broker")
    cluster.mqtt = {
        "url": f"mqtts://127.0.0.1:{port}",
        "topic_prefix": "slurmhelper/site-1",
        "username": "slurmhelper",
        "password_file": "password",
        "ca_file": "ca.pem",
        "cert_file": "client.pem",
        "key_file": "client.key",
    }
    cluster.edit(lambda content: content.update(mqtt=cluster.mqtt))
    return cluster


def as_monitor(cluster):
    return (
        *("-h", "127.0.0.1", "-p", cluster.layout.spare_ports[0], "-u", "monitor", "-P", PASSWORD),
        *("--cafile", "ca.pem", "--cert", "client.pem", "--key", "client.key", "-q", 1),
    )


def test_events_wait_for_the_right_password_and_then_arrive_under_the_prefix(secured):
    cluster, prefix = secured, "slurmhelper/site-1/test"
    session = (*as_monitor(cluster), "-c", "-i", "monitor", "-t", f"{prefix}/events/#")
    cluster.run("mosquitto_sub", *session, "-E")
    (cluster.folder / "password").write_text("hunter2\n")
    cluster.lab.start(Part.DAEMON)
    cluster.cli("pause")
    said = until(lambda: cluster.ask("health")["problems"].get("broker"), "a refusal")
    assert "Not authorized" in said

    (cluster.folder / "password").write_text(f"{PASSWORD}\n")
    topic, payload = cluster.run("mosquitto_sub", *session, "-v", "-C", 1).stdout.split(" ", 1)
    check_events([event := json.loads(payload)])
    assert (topic, event["type"]) == (f"{prefix}/events/cluster", "slurmhelper.cluster.paused")

    # The ACL lets a reader read, and nothing else.
    cluster.run("mosquitto_pub", *as_monitor(cluster), "-t", f"{prefix}/status", "-r", "-m", "x")
    status = cluster.run("mosquitto_sub", *as_monitor(cluster), "-t", f"{prefix}/status", "-C", 1)
    assert status.stdout == "online\n"
    told = cluster.layout.log("daemon").read_text() + cluster.cli("status", "--json").stdout
    assert "hunter2" not in told
    assert PASSWORD not in told


def test_doctor_names_what_is_wrong_with_the_connection(secured):
    def finding(**changes):
        secured.edit(lambda content: content.update(mqtt=secured.mqtt | changes))
        found = json.loads(secured.cli("doctor", "--json", check=False).stdout)["findings"]
        return next(f"{f['level']}: {f['message']}" for f in found if f["check"] == "broker")

    assert finding().startswith("ok")
    assert "certificate verify failed" in finding(ca_file="stranger.pem")
    assert "Hostname mismatch" in finding(url=secured.mqtt["url"].replace("127.0.0.1", "localhost"))
    assert "cannot read mqtt.password_file" in finding(password_file="gone")
    assert "with mqtt.key_file" in finding(key_file="stranger.key")
    assert finding(cert_file=None, key_file=None).startswith("error")
