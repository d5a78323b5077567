"""What Nova's descriptions of servers, and its errors, mean."""

import re
from datetime import datetime
from typing import Any

from slurmhelper.providers.contract import Fault, FaultKind, Instance, Status
from slurmhelper.providers.openstack import labels

Server = dict[str, Any]

_STATUS = {
    "BUILD": Status.STARTING,
    "REBUILD": Status.STARTING,
    "REBOOT": Status.STARTING,
    "HARD_REBOOT": Status.STARTING,
    "ACTIVE": Status.RUNNING,
    "MIGRATING": Status.RUNNING,
    "PASSWORD": Status.RUNNING,
    "SHUTOFF": Status.STOPPED,
    "SUSPENDED": Status.STOPPED,
    "SHELVED": Status.STOPPED,
    "SHELVED_OFFLOADED": Status.STOPPED,
    "ERROR": Status.FAILED,
}
_TASKS = {
    "deleting": Status.DELETING,
    "soft-deleting": Status.DELETING,
    "powering-off": Status.STOPPING,
    "powering-on": Status.STARTING,
    "resuming": Status.STARTING,
    "unshelving": Status.STARTING,
}
_POWER_RUNNING = 1
_WAYS_TO_STOP, _WAYS_TO_START = ("stop", "suspend", "shelve"), ("start", "resume", "unshelve")
# Nova has no error codes. These are the texts of its exceptions, and of Cinder's that it passes on.
_QUOTA = re.compile(r"quota|LimitExceeded|Maximum number of \w+ .*exceeded", re.IGNORECASE)
_NO_ROOM = re.compile(r"No valid host|Exceeded maximum number of retries|No fixed IP addresses")


def is_ours(server: Server, cluster: str) -> bool:
    """Not by its tag: a server that found no host is without its tags for a moment."""
    metadata = server.get("metadata") or {}
    named = metadata.keys() >= {labels.NODE, labels.NODESET}
    return named and metadata.get(labels.CLUSTER) == cluster


def is_gone(server: Server) -> bool:
    return server.get("status") in ("DELETED", "SOFT_DELETED")


def is_stub(server: Server) -> bool:
    """All that Nova can say of a server whose cell does not answer is its id."""
    return "name" not in server


def awaits_host(server: Server) -> bool:
    return _lacks_cause(server) or (server["status"] == "BUILD" and not server.get("hostId"))


def _lacks_cause(server: Server) -> bool:
    """Nova stores a new server's ERROR first, and the reason a moment later."""
    return server["status"] == "ERROR" and not server.get("fault") and not has_run(server)


def has_run(server: Server) -> bool:
    return bool(server.get("OS-SRV-USG:launched_at"))


def read_instance(server: Server, run_duration: float | None = None) -> Instance:
    metadata, state = server["metadata"], server["status"]
    status = _TASKS.get(server.get("OS-EXT-STS:task_state", "")) or _STATUS.get(
        state, Status.UNKNOWN
    )
    message, fault = f"Nova shows it as {state}" if status is Status.UNKNOWN else "", None
    if status is Status.FAILED:
        message = str((server.get("fault") or {}).get("message") or "Nova gives no cause")
        if server.get("OS-EXT-STS:power_state") == _POWER_RUNNING:
            status = Status.UNKNOWN  # A failed migration or snapshot leaves the guest at work.
        elif _lacks_cause(server):
            status = Status.UNKNOWN
        elif not has_run(server):
            fault = Fault(_cause(message) or FaultKind.INVALID_REQUEST, message)
    ends_at = None
    if run_duration:
        ends_at = datetime.fromisoformat(server["created"]).timestamp() + run_duration
    return Instance(
        server["id"],
        metadata[labels.NODE],
        metadata[labels.NODESET],
        status,
        _address(server),
        message,
        held=labels.HELD_TAG in server["tags"],
        ends_at=ends_at,
        template=metadata.get(labels.IMAGE),
        fault=fault,
        installation=metadata.get(labels.INSTALLATION, ""),
    )


def stopped_by_a_person(actions: list[Server]) -> bool:
    """Nova lists a server's newest action first. When it finds that a guest has shut down, it
    records a stop with no user."""
    changes = (each for each in actions if each["action"] in (*_WAYS_TO_STOP, *_WAYS_TO_START))
    last = next(changes, None)
    return bool(last and last["action"] in _WAYS_TO_STOP and last.get("user_id"))


def _address(server: Server) -> str | None:
    """On its first network, and IPv4 if it has both."""
    first: list[Server] = next(iter((server.get("addresses") or {}).values()), [])
    fixed = [each for each in first if each.get("OS-EXT-IPS:type") != "floating"]
    return min(fixed, key=lambda each: each["version"])["addr"] if fixed else None


def _cause(message: str) -> FaultKind | None:
    if _NO_ROOM.search(message):
        return FaultKind.NO_CAPACITY
    return FaultKind.QUOTA if _QUOTA.search(message) else None


def read_error(status: int, body: object) -> Fault:
    """Each service wraps its message in an object of another name."""
    parts = body.values() if isinstance(body, dict) else ()
    said = next((str(e["message"]) for e in parts if isinstance(e, dict) and "message" in e), "")
    message = f"answered {status}: {said[:300] or 'it gives no reason'}"
    if status in (403, 413) and _cause(said) is FaultKind.QUOTA:
        return Fault(FaultKind.QUOTA, message)
    if status == 400 and _cause(said) is FaultKind.NO_CAPACITY:
        return Fault(FaultKind.NO_CAPACITY, message)
    # Nova also forbids some requests for what they ask, such as a flavor without a disk.
    if status == 401 or (status == 403 and (not said or "policy" in said.lower())):
        return Fault(FaultKind.CREDENTIALS, message)
    if status == 429:
        return Fault(FaultKind.THROTTLED, message)
    passing = status >= 500 or status in (408, 409)
    return Fault(FaultKind.TRANSIENT if passing else FaultKind.INVALID_REQUEST, message)
