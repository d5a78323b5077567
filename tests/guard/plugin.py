"""Fails a test when it, or a Python program that it started, tried to reach beyond loopback.

A program that must install packages is run with `unguarded(environment)`.
"""

import os
import sys
import tempfile
from pathlib import Path

import pytest

_STARTUP = str(Path(__file__).with_name("startup"))
sys.path.insert(0, _STARTUP)

import network_guard  # noqa: E402

# A proxy on loopback would carry a request anywhere.
_PROXIES = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}


def unguarded(environment):
    return {k: v for k, v in environment.items() if k != network_guard.LOG} | _PROXIES


def take_refusals():
    log = Path(os.environ[network_guard.LOG])
    refusals = log.read_text().splitlines()
    log.write_text("")
    return refusals


def pytest_configure(config):
    network_guard.install()
    descriptor, log = tempfile.mkstemp(prefix="network-guard-")
    os.close(descriptor)
    os.chmod(log, 0o666)  # Some tests run programs as another user.
    config.add_cleanup(lambda: os.unlink(log))
    for name in _PROXIES:
        os.environ.pop(name, None)
    paths = dict.fromkeys([_STARTUP, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    os.environ.update(
        {network_guard.LOG: log},
        PYTHONPATH=os.pathsep.join(filter(None, paths)),
        AWS_EC2_METADATA_DISABLED="true",
        NO_GCE_CHECK="true",
    )


@pytest.fixture(autouse=True)
def _only_loopback():
    yield
    if refusals := take_refusals():
        pytest.fail("\n".join(["the test tried to reach beyond loopback:", *refusals]), False)
