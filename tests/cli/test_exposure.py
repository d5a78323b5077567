"""`check` refuses a configuration that gives a secret away."""

import pytest
import yaml
from typer.testing import CliRunner

from slurmhelper.cli.main import app
from slurmhelper.config.monitoring import Mqtt
from slurmhelper.errors import BadInput
from slurmhelper.events import connection
from tests.harness.cluster import CPU, dynamic

LOGIN = {"username": "u", "password_file": "secret"}
TLS = {"url": "mqtts://broker.example.org"}
RACK = {"type": "redfish", "bmc": "https://{node}.example.org", **LOGIN}


def check(folder, mode, **sections):
    (folder / "secret").write_text("hunter2\n")
    (folder / "secret").chmod(mode)
    content = {"cluster": "c", "nodesets": {"cpu": dynamic(CPU)}} | sections
    (folder / "c.yaml").write_text(yaml.safe_dump(content))
    CliRunner().invoke(app, ["check", "--config", str(folder / "c.yaml")], catch_exceptions=False)


@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"mqtt": TLS | LOGIN}, "mqtt.password_file"),
        ({"mqtt": TLS | {"cert_file": "c.yaml", "key_file": "secret"}}, "mqtt.key_file"),
        ({"mqtt": TLS | {"cert_file": "secret"}}, "mqtt.cert_file"),
        ({"providers": {"rack": RACK}}, "providers.rack.password_file"),
    ],
)
def test_a_secret_that_every_user_can_read_is_refused(folder, sections, key):
    with pytest.raises(BadInput, match=f"^{key}: every user can read .*chmod o-r [^\n]*$"):
        check(folder, 0o644, **sections)
    check(folder, 0o640, **sections)
    folder.chmod(0o750)
    check(folder, 0o644, **sections)


@pytest.mark.parametrize("host", ["broker.example.org", "192.0.2.1", "localhost.example.org"])
def test_a_password_does_not_go_to_another_host_without_tls(folder, host):
    mqtt = {"url": f"mqtt://{host}", **LOGIN}
    with pytest.raises(BadInput, match="unencrypted: use mqtts://"):
        check(folder, 0o600, mqtt=mqtt)
    with pytest.raises(OSError, match="unencrypted"):  # Making a client connects to nothing.
        connection.client(Mqtt.model_construct(**mqtt), "daemon")
    check(folder, 0o600, mqtt=mqtt | {"password_in_clear": True})


@pytest.mark.parametrize("host", ["localhost", "LocalHost", "127.0.0.1", "[::1]"])
def test_a_password_may_go_to_this_host_without_tls(host):
    options = Mqtt.model_construct(url=f"mqtt://{host}:1883", **LOGIN)
    assert options.password_exposure is None
