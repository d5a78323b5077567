"""No test here sends anything: audit events are raised by hand, with names that cannot exist."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.guard.plugin import network_guard, take_refusals, unguarded

RAISE = "import sys; sys.audit('socket.getaddrinfo', 'metadata.invalid', 80, 0, 0, 0)"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "localhost", b"localhost", None])
def test_loopback_is_allowed(host):
    assert network_guard.is_local(host)


@pytest.mark.parametrize("host", ["192.0.2.1", "::ffff:192.0.2.1", "fe80::1", "127.0.0.1.invalid"])
def test_anything_else_is_not(host):
    assert not network_guard.is_local(host)


@pytest.mark.parametrize("event", ["socket.connect", "socket.sendto", "socket.sendmsg"])
def test_a_packet_for_another_host_is_refused_and_recorded(event):
    with socket.socket() as unused, pytest.raises(network_guard.Refused):
        sys.audit(event, unused, ("192.0.2.1", 80))
    assert len(take_refusals()) == 1


def test_a_name_is_refused_before_connect_can_look_it_up():
    reached = []
    connect = network_guard.checked(lambda *call: reached.append(call), "socket.connect")
    with socket.socket() as unused, pytest.raises(network_guard.Refused):
        connect(unused, ("metadata.invalid", 80))
    assert not reached
    assert take_refusals()
    assert socket.socket.connect.__code__ is connect.__code__


def test_a_program_that_a_test_starts_is_guarded_unless_it_is_exempt():
    argv = [sys.executable, "-c", RAISE]
    assert subprocess.run(argv, env=unguarded(os.environ)).returncode == 0
    assert "only loopback" in subprocess.run(argv, capture_output=True, text=True).stderr
    assert "metadata.invalid" in take_refusals()[0]


def test_a_test_fails_even_when_it_swallows_the_refusal(tmp_path):
    test = tmp_path / "test_swallows.py"
    test.write_text(f"def test_it():\n try:\n  {RAISE}\n except OSError:\n  pass\n")
    project = Path(__file__).parents[2] / "pyproject.toml"
    argv = [sys.executable, "-m", "pytest", "-c", project, "-p", "no:cacheprovider", test]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1
    assert "tried to reach beyond loopback" in done.stdout
