"""The `slurmhelper` command. Each command imports what it needs when it runs, to start fast."""

import os
import sys

import typer

from slurmhelper.cli import configure, lab, npu, operate, watch
from slurmhelper.errors import Failure

app = typer.Typer(
    help="Makes a Slurm cluster elastic.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (configure, watch, operate, npu, lab):
    commands.register(app)


def main() -> None:
    try:
        app(prog_name="slurmhelper")
    except Failure as error:
        print(f"slurmhelper: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
