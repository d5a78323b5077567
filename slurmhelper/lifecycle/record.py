"""What is remembered about a group. The store keeps it as JSON, so new fields need defaults."""

from dataclasses import dataclass
from enum import StrEnum

from slurmhelper.config.nodeset import Group
from slurmhelper.lifecycle.instance import Fault, Window
from slurmhelper.lifecycle.observation import Power
from slurmhelper.lifecycle.states import Cause, State


class Action(StrEnum):
    """What an operator can ask of a node."""

    STOP = "stop"
    SUSPEND = "suspend"
    RESUME = "resume"
    REPAIR = "repair"
    DELETE = "delete"


class Call(StrEnum):
    """The methods of a provider that change something."""

    CREATE = "create"
    DELETE = "delete"
    STOP = "stop"
    SUSPEND = "suspend"
    START = "start"
    REPAIR = "repair"


@dataclass(frozen=True, slots=True)
class Request:
    action: Action
    force: bool = False
    cause: Cause = Cause.OPERATOR

    @property
    def message(self) -> str:
        if self.cause is Cause.COUNT_REDUCED:
            return "the node is no longer static"
        return f"an operator asked for {self.action}"


@dataclass(frozen=True, slots=True)
class Host:
    node: str
    instance_id: str
    address: str | None = None


@dataclass(frozen=True, slots=True)
class Hold:
    """An administrator's DRAIN or DOWN, kept here while a power change could erase it."""

    node: str
    drain: bool
    down: bool
    reason: str
    power: Power  # when it was last seen whole
    erased: bool = False  # by our own update, so its absence is not the administrator's doing


@dataclass(frozen=True, slots=True)
class Record:
    group: Group
    state: State | None
    since: float
    cause: Cause | None = None
    message: str = ""
    jobs: tuple[int, ...] = ()  # those that the present instances were created for
    holds: tuple[Hold, ...] = ()
    request: Request | None = None
    quiet_until: float = 0  # no job may come before then

    # The instances. `token` is None until a first creation is tried.
    token: str | None = None
    launched: bool = False
    hosts: tuple[Host, ...] = ()
    unconfirmed_at: float | None = None  # a creation may have happened, and no reply said so
    missing_since: float | None = None
    claim: int | None = None  # the one job that a single-use slice serves
    retiring: Cause | None = None  # Slurm has been asked to power it down
    teardown: Cause | None = None  # its deletion has been announced
    maintenance: Window | None = None
    ends_at: float | None = None

    # Progress within the present state.
    done: Call | None = None  # the last call that succeeded
    fault: Fault | None = None  # why the last call failed
    attempts: int = 0
    retry_at: float = 0
    parked: bool = False
    waking_since: float | None = None
    grace_until: float | None = None
    signalled: tuple[int, ...] = ()

    def instance_id(self, node: str) -> str | None:
        return next((host.instance_id for host in self.hosts if host.node == node), None)
