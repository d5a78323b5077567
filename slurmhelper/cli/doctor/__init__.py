"""`doctor`: checks of the live system, each with its fix."""

from dataclasses import asdict

import typer

from slurmhelper.cli import terminal
from slurmhelper.cli.options import Config, Json, settings_from
from slurmhelper.cli.terminal import count, plain

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def doctor(as_json: Json = False, config: Config = None) -> None:
    """Check the live system, and give the fix for each finding. It changes nothing."""
    import asyncio

    from rich.text import Text

    from slurmhelper.cli.doctor.examine import examine
    from slurmhelper.config.settings import locate
    from slurmhelper.site.apply.config_file import shows_amounts
    from slurmhelper.site.reading.finding import Finding

    settings, console = settings_from(config), terminal.console()
    with terminal.progress("Asking Slurm, the daemon, the broker and the providers"):
        findings = asyncio.run(examine(settings))
    if shows_amounts(path := locate(config), settings):
        message = f"every user can read the prices and budgets in {path}"
        findings.append(Finding("warning", "privacy", message, "run `slurmhelper apply`"))
    errors, warnings = (sum(f.level == level for f in findings) for level in ("error", "warning"))
    if as_json:
        terminal.print_json({"findings": [asdict(each) for each in findings]})
    else:
        table = terminal.table("", "", "")
        table.show_header = False
        for each in findings:
            level = Text(each.level, _STYLES[each.level])
            table.add_row(level, each.check, plain(each.message))
            if each.fix:
                table.add_row("", "", Text.assemble(("fix: ", "bold"), plain(each.fix)))
        console.print(terminal.stretch_last(table, wrap=True))
        print(f"\n{count(errors, 'error')}, {count(warnings, 'warning')}.")
    raise typer.Exit(1 if errors else 0)


def register(app: typer.Typer) -> None:
    app.command()(doctor)
