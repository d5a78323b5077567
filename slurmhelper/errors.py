"""Errors that reach the user as a message and an exit status, never as a traceback."""

import shlex
import sys


class Failure(Exception):
    """The command could not do its work."""

    exit_status = 1


class BadInput(Failure):
    """The command line, the configuration or an input file is wrong."""

    exit_status = 2


def how_to_install(extra: str) -> str:
    """The advice for a missing extra. A package index has no slurmhelper, or a stranger's."""
    python = shlex.quote(sys.executable)
    return f"in your checkout of slurmhelper, run {python} -m pip install '.[{extra}]'"
