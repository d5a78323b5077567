"""Restarting slurmctld and the daemon, by whatever runs them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slurmhelper import program
from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure

_PATIENCE = 300.0


@dataclass(frozen=True)
class Service:
    restart: Callable[[], object]
    has_ended: Callable[[], bool] = lambda: False  # as far as we can tell


@dataclass(frozen=True)
class Services:
    """None where we do not know what runs it."""

    slurmctld: Service | None
    daemon: Service | None


def find_services(settings: Settings) -> Services:
    command = settings.slurm.restart_command
    slurmctld = Service(lambda: _run(command)) if command else _unit("slurmctld")
    return Services(slurmctld, _unit("slurmhelper"))


def _unit(name: str) -> Service | None:
    """Only a unit that is active: any other is not what runs the program."""

    def restart() -> None:
        _run(["systemctl", "reset-failed", name])  # After failed starts, systemd refuses another.
        _run(["systemctl", "restart", name])

    def state() -> str:
        try:
            return _run(["systemctl", "show", "--value", "--property=ActiveState", name]).strip()
        except Failure:
            return "unknown"

    return (
        Service(restart, lambda: state() in ("failed", "inactive")) if state() == "active" else None
    )


def _run(argv: Sequence[str]) -> str:
    try:
        result = asyncio.run(program.run(argv, timeout=_PATIENCE))
    except OSError as error:
        raise Failure(f"`{' '.join(argv)}` failed: {error.strerror or 'it did not end'}") from None
    if result.status:
        raise Failure(f"`{' '.join(argv)}` failed: {result.complaint}")
    return result.stdout
