"""One local instance: a folder with its description, and a slurmd under a keeper.

`doctor`, `provider test` and `lab inject` use the folders beside the daemon, so one can go at any
time. They share no lock, because a frozen daemon that held it would stop its standby.
"""

import contextlib
import json
import shutil
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from slurmhelper import atomic
from slurmhelper.providers.contract import Fault, FaultKind, Instance, Status, Window
from slurmhelper.providers.local.kept import Kept

NO_CAPACITY = Fault(FaultKind.NO_CAPACITY, "the provider has no capacity")


def write_json(path: Path, document: Any) -> None:
    """Does nothing if the instance has been deleted."""
    with contextlib.suppress(FileNotFoundError), atomic.replacing(path, shared=True) as draft:
        draft.write_text(json.dumps(document))


@dataclass
class Machine:
    folder: Path
    cluster: str
    node: str
    nodeset: str
    slice: str | None
    live_migration: bool
    ends_at: float | None = None
    boots_at: float | None = None  # None until its keeper has been started
    halted: Status | None = None  # why it has no keeper on purpose
    held: bool = False
    message: str = ""
    maintenance: tuple[float, float] | None = None
    preemption: Literal["stop", "delete"] | None = None
    preempted_at: float = 0
    installation: str = ""

    @property
    def process(self) -> Kept:
        return Kept(self.folder)

    def save(self) -> None:
        write_json(self.folder / "machine.json", asdict(self) | {"folder": None})

    def erase(self) -> None:
        # Moved first, so that nobody saves into it while it is emptied.
        erased = self.folder.with_name(f".erased.{uuid.uuid4()}")
        with contextlib.suppress(FileNotFoundError):
            self.folder.rename(erased)
        shutil.rmtree(erased, ignore_errors=True)

    def describe(self, now: float) -> Instance:
        status, message = self.halted, self.message
        if status is None and self.boots_at is not None and not self.process.alive:
            status, message = Status.FAILED, "slurmd has exited"
        elif status is None:
            status = Status.STARTING if now < (self.boots_at or now + 1) else Status.RUNNING
        return Instance(
            self.folder.name,
            self.node,
            self.nodeset,
            Status(status),
            message=message,
            held=self.held,
            maintenance=Window(*self.maintenance) if self.maintenance else None,
            preemption=self.preemption,
            ends_at=self.ends_at,
            fault=NO_CAPACITY if status == Status.FAILED and self.boots_at is None else None,
            installation=self.installation,
        )


def load(folder: Path) -> Machine | None:
    try:
        fields = json.loads((folder / "machine.json").read_text())
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Machine(**fields | {"folder": folder})


def load_all(root: Path, cluster: str) -> list[Machine]:
    folders = sorted(root.iterdir()) if root.exists() else []
    found = (load(each) for each in folders if not each.name.startswith("."))
    return [machine for machine in found if machine and machine.cluster == cluster]
