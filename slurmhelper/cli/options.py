"""The options that most commands share, and what they lead to."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slurmhelper import hostlist
from slurmhelper.daemon.client import ask
from slurmhelper.errors import BadInput

if TYPE_CHECKING:
    from slurmhelper.config.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Default: $SLURMHELPER_CONFIG, else /etc/slurmhelper/slurmhelper.yaml.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Nodes = Annotated[str, typer.Argument(metavar="NODES", help="A hostlist, such as cpu-[0-3].")]


def settings_from(config: Path | None) -> "Settings":
    from slurmhelper.config.settings import locate
    from slurmhelper.providers.registry import load_settings

    return load_settings(locate(config))


class Daemon:
    """The daemon that the configuration names."""

    def __init__(self, config: Path | None) -> None:
        from slurmhelper.config.settings import find_socket, locate

        self._socket = find_socket(locate(config))

    def ask(self, command: str, **fields: Any) -> dict[str, Any]:
        return ask(self._socket, command, **fields)


def node_names(nodes: str) -> list[str]:
    try:
        return hostlist.expand(nodes)
    except hostlist.HostlistError as error:
        raise BadInput(str(error)) from None
