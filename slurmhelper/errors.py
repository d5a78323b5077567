"""Errors that reach the user as a message and an exit status, never as a traceback."""


class Failure(Exception):
    """The command could not do its work."""

    exit_status = 1


class BadInput(Failure):
    """The command line, the configuration or an input file is wrong."""

    exit_status = 2
