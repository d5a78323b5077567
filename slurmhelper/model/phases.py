"""Where a group is in its lifecycle, with only the fields that mean something there.

Each phase shows as one of the eight public states. `accepted` always means that the provider has
taken the call that the phase is about. `kind` names the phase in the store.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from slurmhelper.model.jobs import Run
from slurmhelper.model.states import Cause, State


@dataclass(frozen=True, slots=True)
class Removed:
    """No longer configured. Slurm may still know it, and an instance may turn up late."""

    state: ClassVar[None] = None
    kind: Literal["removed"] = "removed"


@dataclass(frozen=True, slots=True)
class Unprovisioned:
    powered_since: float | None = None  # Slurm has it powered up, and no instance is listed
    state: ClassVar[State] = State.UNPROVISIONED
    kind: Literal["unprovisioned"] = "unprovisioned"


@dataclass(frozen=True, slots=True)
class Preparing:
    """It is wanted, and no provider has been asked yet."""

    jobs: tuple[int, ...] = ()
    began: float | None = None  # `boot_timeout` runs from then
    state: ClassVar[State] = State.CREATING
    kind: Literal["preparing"] = "preparing"


@dataclass(frozen=True, slots=True)
class Booting:
    began: float
    state: ClassVar[State] = State.CREATING
    kind: Literal["booting"] = "booting"


@dataclass(frozen=True, slots=True)
class FallingBack:
    """Its capacity option has refused its job, and whatever it has there is being deleted."""

    began: float
    accepted: bool = False
    state: ClassVar[State] = State.CREATING
    kind: Literal["falling_back"] = "falling_back"


@dataclass(frozen=True, slots=True)
class Serving:
    job: int | None = None  # the one that a single-use slice serves
    retiring: Cause | None = None  # why it goes as soon as it has no job
    message: str = ""  # for that, if there is more to say
    unused: bool = False  # a pool's single-use slice, which still waits for its job
    state: ClassVar[State] = State.ACTIVE
    kind: Literal["serving"] = "serving"


@dataclass(frozen=True, slots=True)
class Rebooting:
    """After `scontrol reboot`."""

    began: float
    next_state_down: bool = False
    power_down_asked: bool = False  # by someone, so a power-down is not Slurm's idle timer
    powered_down: bool = False  # by that timer, and only a registration undoes that
    state: ClassVar[State] = State.ACTIVE
    kind: Literal["rebooting"] = "rebooting"


@dataclass(frozen=True, slots=True)
class TearingDown:
    """Slurm has powered a dynamic group down, and its instances are being deleted."""

    cause: Cause
    message: str
    began: float
    accepted: bool = False
    state: ClassVar[State] = State.ACTIVE
    kind: Literal["tearing_down"] = "tearing_down"


@dataclass(frozen=True, slots=True)
class Checkpointing:
    """A preemption is announced, and the jobs have until then to save their work."""

    until: float
    runs: tuple[Run, ...]
    action: Literal["stop", "delete"]
    kind: Literal["checkpointing"] = "checkpointing"

    @property
    def state(self) -> State:
        return State.SUSPENDING if self.action == "stop" else State.DELETING


@dataclass(frozen=True, slots=True)
class Stopping:
    accepted: bool = False
    repeated_at: float | None = None  # when the provider was last asked again
    state: ClassVar[State] = State.SUSPENDING
    kind: Literal["stopping"] = "stopping"


@dataclass(frozen=True, slots=True)
class Stopped:
    drained_and_off: bool = True  # Slurm has shown it so, and only a registration undoes that
    not_before: float = 0  # a start that failed is not tried again sooner
    replaceable: bool = False  # a start has failed, where a new instance may work
    state: ClassVar[State] = State.SUSPENDED
    kind: Literal["stopped"] = "stopped"


@dataclass(frozen=True, slots=True)
class Starting:
    began: float
    accepted: bool = False
    drained_and_off: bool = True
    state: ClassVar[State] = State.SUSPENDED
    kind: Literal["starting"] = "starting"


@dataclass(frozen=True, slots=True)
class UnderRepair:
    accepted: bool = False
    drained_and_off: bool = False
    ended: float | None = None  # when the host's maintenance was seen to be over
    state: ClassVar[State] = State.REPAIRING
    kind: Literal["under_repair"] = "under_repair"


@dataclass(frozen=True, slots=True)
class Failed:
    job_waits: bool = False  # for another instance, so Slurm is not told
    state: ClassVar[State] = State.FAILED
    kind: Literal["failed"] = "failed"


@dataclass(frozen=True, slots=True)
class Deleting:
    accepted: bool = False
    job_waits: bool = False
    failed: bool = False  # so its console log is kept
    state: ClassVar[State] = State.DELETING
    kind: Literal["deleting"] = "deleting"


Phase = (
    Removed
    | Unprovisioned
    | Preparing
    | Booting
    | FallingBack
    | Serving
    | Rebooting
    | TearingDown
    | Checkpointing
    | Stopping
    | Stopped
    | Starting
    | UnderRepair
    | Failed
    | Deleting
)
