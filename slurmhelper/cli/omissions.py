"""What a valid configuration can still lack. `check` and `apply` look for it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from slurmhelper.cli.terminal import warn
from slurmhelper.errors import BadInput

if TYPE_CHECKING:
    from slurmhelper.config.settings import Settings

_COUNTS = {"static_node_count", "max_dynamic_node_count"}
_CREDENTIALS = Path("/run/credentials")  # systemd fills it only for the daemon.


def check_complete(settings: "Settings") -> None:
    """Raises for what cannot work, and warns of the rest."""
    if errors := [*_uncounted(settings), *_missing_files(settings)]:
        raise BadInput("\n".join(errors))
    for name, nodeset in settings.nodesets.items():
        if _COUNTS.isdisjoint(nodeset.model_fields_set):
            warn(f"the nodeset {name} has no node: give it a max_dynamic_node_count")
    for message in _unpriced(settings) if settings.cost.budget_keys else ():
        warn(message)


def _uncounted(settings: "Settings") -> Iterator[str]:
    for name, nodeset in settings.nodesets.items():
        if nodeset.nodes and _COUNTS.isdisjoint(nodeset.model_fields_set):
            yield (
                f"nodesets.{name}.nodes only gives names, so there is no node: add "
                f"max_dynamic_node_count: {len(nodeset.nodes)}, or static_node_count"
            )


def _missing_files(settings: "Settings") -> Iterator[str]:
    providers = {f"providers.{name}": each for name, each in settings.providers.items()}
    for name, section in {"mqtt": settings.mqtt, "metrics": settings.metrics, **providers}.items():
        for key, path in section or ():
            if key.endswith("_file") and isinstance(path, Path) and _is_missing(path):
                yield f"{name}.{key}: there is no file {path}"


def _is_missing(path: Path) -> bool:
    try:
        return not path.is_relative_to(_CREDENTIALS) and not path.is_file()
    except OSError:  # Its folder is closed to this user.
        return False


def _unpriced(settings: "Settings") -> Iterator[str]:
    for name, nodeset in settings.nodesets.items():
        for option in (each for each in nodeset.capacity if not each.price):
            where = f" at {option.provider}" if len(nodeset.capacity) > 1 else ""
            stopped = option.provider in settings.paid_options.get(name, ())
            yield (
                f"the nodeset {name} has no price{where}, so it counts against no budget"
                f"{'' if stopped else ', and no budget stops it'}: "
                "give it a price, which is `{compute: 0}` if it is free"
            )
