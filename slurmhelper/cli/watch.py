"""`status`."""

import typer

from slurmhelper.cli import terminal
from slurmhelper.cli.options import Config, Daemon, Json
from slurmhelper.cli.terminal import plain


def status(as_json: Json = False, config: Config = None) -> None:
    """Show every node's state."""
    from rich.text import Text

    reply = Daemon(config).ask("status")
    if as_json:
        terminal.print_json(reply)
        return
    table = terminal.table("NODE", "NODESET", "STATE", "SINCE", "MESSAGE")
    for entry in reply["nodes"]:
        state = Text(entry["state"], terminal.STATE_STYLES[entry["state"]])
        message = reply["activity"].get(entry["node"]) or entry["state_message"]
        table.add_row(entry["node"], entry["nodeset"], state, entry["since"], plain(message))
    terminal.console().print(table)
    for part, problem in reply["problems"].items():
        terminal.warn(f"{part}: {problem}")


def register(app: typer.Typer) -> None:
    app.command()(status)
