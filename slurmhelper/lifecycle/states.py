"""The eight states of Cluster Director's node lifecycle, and every legal move between them.

`None` stands for a node that does not exist: before it is configured, and after it is removed.
Every move goes through `TRANSITIONS`, and the diagram in the docs is drawn from it.
"""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    UNPROVISIONED = "UNPROVISIONED"
    CREATING = "CREATING"
    ACTIVE = "ACTIVE"
    SUSPENDING = "SUSPENDING"
    SUSPENDED = "SUSPENDED"
    REPAIRING = "REPAIRING"
    FAILED = "FAILED"
    DELETING = "DELETING"


class Cause(StrEnum):
    """Why something happened to a node. docs/events.md explains each."""

    JOB = "job"
    STATIC = "static"
    POWERED_UP = "powered_up"
    REGISTERED = "registered"
    IDLE_TIMEOUT = "idle_timeout"
    JOB_END = "job_end"
    POWERED_DOWN = "powered_down"
    COMPLETED = "completed"
    OPERATOR = "operator"
    CONFIGURED = "configured"
    COUNT_REDUCED = "count_reduced"
    CLUSTER_DELETED = "cluster_deleted"
    MAINTENANCE = "maintenance"
    PREEMPTED = "preempted"
    STOPPED = "stopped"
    EXPIRED = "expired"
    HOST_ERROR = "host_error"
    VANISHED = "vanished"
    NO_CAPACITY = "no_capacity"
    QUOTA = "quota"
    CREDENTIALS = "credentials"
    INVALID_REQUEST = "invalid_request"
    BOOT_TIMEOUT = "boot_timeout"
    INVALID_REGISTRATION = "invalid_registration"
    EMBARGO = "embargo"
    ROLLBACK = "rollback"
    FAILED = "failed"
    ORPHAN = "orphan"
    ADOPTED = "adopted"


@dataclass(frozen=True)
class Edge:
    when: str
    addition: bool = False  # Cluster Director's own description lacks it.


TRANSITIONS: dict[tuple[State | None, State | None], Edge] = {
    (None, State.UNPROVISIONED): Edge("a removed dynamic node returns", addition=True),
    (None, State.CREATING): Edge("a removed static node returns", addition=True),
    (State.UNPROVISIONED, State.CREATING): Edge("a job needs it, or it is static"),
    (State.UNPROVISIONED, State.DELETING): Edge("count reduced, or cluster deleted"),
    (State.CREATING, State.ACTIVE): Edge("slurmd registered"),
    (State.CREATING, State.FAILED): Edge("host error, no capacity or boot timeout"),
    (State.CREATING, State.DELETING): Edge("deleted, or its job is gone", addition=True),
    (State.ACTIVE, State.UNPROVISIONED): Edge("idle, or its TPU job ended"),
    (State.ACTIVE, State.SUSPENDING): Edge("stopped, suspended or preempted"),
    (State.ACTIVE, State.REPAIRING): Edge("host maintenance"),
    (State.ACTIVE, State.DELETING): Edge("deleted, expired or preempted"),
    (State.ACTIVE, State.FAILED): Edge("host error"),
    (State.SUSPENDING, State.SUSPENDED): Edge("the instance stopped"),
    (State.SUSPENDING, State.FAILED): Edge("host error", addition=True),
    (State.SUSPENDING, State.DELETING): Edge("deleted", addition=True),
    (State.SUSPENDED, State.ACTIVE): Edge("resumed, and slurmd registered"),
    (State.SUSPENDED, State.DELETING): Edge("deleted"),
    (State.REPAIRING, State.ACTIVE): Edge("repaired, and slurmd registered"),
    (State.REPAIRING, State.FAILED): Edge("host error"),
    (State.REPAIRING, State.DELETING): Edge("deleted", addition=True),
    (State.FAILED, State.DELETING): Edge("deleted, or keep_failed is over"),
    (State.DELETING, State.UNPROVISIONED): Edge("a dynamic node begins again", addition=True),
    (State.DELETING, State.CREATING): Edge("a static node begins again", addition=True),
    (State.DELETING, None): Edge("no longer configured", addition=True),
}


class IllegalTransition(Exception):
    pass
