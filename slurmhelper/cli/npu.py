"""`rank`."""

from pathlib import Path
from typing import Annotated

import typer

from slurmhelper.cli import terminal
from slurmhelper.cli.options import Config, Daemon, Json


def rank(
    npus: Annotated[int, typer.Option(metavar="N", help="How many NPUs the job needs.")],
    inventory: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the live cluster.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List the nodes that fit an NPU job, best first."""
    from slurmhelper.affinity import ranking
    from slurmhelper.config.inventory import load_inventory

    if inventory:
        rows = [
            {"node": each.node.name, "devices": list(each.devices), "reason": each.reason}
            for each in ranking.rank(load_inventory(inventory), npus)
        ]
    else:
        rows = Daemon(config).ask("rank", npus=npus)["candidates"]
    if as_json:
        terminal.print_json(rows)
    elif not rows:
        print(f"No node has room for {terminal.count(npus, 'NPU')}.")
    else:
        table = terminal.table("NODE", "DEVICES", "REASON")
        for row in rows:
            devices = ",".join(map(str, row["devices"]))
            table.add_row(terminal.plain(row["node"]), devices, str(row["reason"]))
        terminal.console().print(table)


def register(app: typer.Typer) -> None:
    app.command()(rank)
