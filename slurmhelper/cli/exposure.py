"""Secrets that the configuration would expose. `check` and `apply` refuse them."""

import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from slurmhelper.errors import BadInput

if TYPE_CHECKING:
    from slurmhelper.config.settings import Settings

_KEYS = ("password_file", "key_file", "credentials_file", "clouds_file", "token_file")


def exposed_secrets(settings: "Settings") -> Iterator[tuple[str, str]]:
    """Each with its remedy."""
    sections = {f"providers.{name}": each for name, each in settings.providers.items()}
    for name, section in {"mqtt": settings.mqtt, "metrics": settings.metrics, **sections}.items():
        files = {key: getattr(section, key, None) for key in _KEYS}
        if not files["key_file"]:  # The key is then in the certificate's file.
            files["cert_file"] = getattr(section, "cert_file", None)
        for key, path in files.items():
            if isinstance(path, Path) and _anyone_can_read(path):
                fix = f"`chmod o-r {shlex.quote(str(path))}`, and replace the secret"
                yield f"{name}.{key}: every user can read {path}", fix
    if settings.mqtt and (exposure := settings.mqtt.password_exposure):
        yield exposure


def refuse_exposed_secrets(settings: "Settings") -> None:
    if found := [f"{what}: {fix}" for what, fix in exposed_secrets(settings)]:
        raise BadInput("\n".join(found))


def _anyone_can_read(path: Path) -> bool:
    try:
        path = path.resolve()
        reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
        return reachable and path.is_file() and bool(path.stat().st_mode & stat.S_IROTH)
    except (OSError, RuntimeError):  # Whoever opens it will say what is wrong.
        return False
