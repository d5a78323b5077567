"""Structured logs on standard error."""

import contextlib
import logging
import os
import sys
from collections import defaultdict
from typing import Any

import structlog

from slurmhelper import hostlist
from slurmhelper.config.settings import Log
from slurmhelper.store.database import Changes

log = structlog.get_logger()


def configure(options: Log) -> None:
    chain: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    if options.format == "json":
        chain.append(structlog.processors.JSONRenderer())
    else:
        colours = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        chain.append(structlog.dev.ConsoleRenderer(colors=colours, sort_keys=False))
    structlog.configure(
        processors=chain,
        wrapper_class=structlog.make_filtering_bound_logger(
            getattr(logging, options.level.upper())
        ),
        logger_factory=lambda: _Stderr(),
    )


class _Stderr:
    def msg(self, line: str) -> None:
        # A full disk under the log must not stop the daemon.
        with contextlib.suppress(OSError):
            os.write(2, line.encode(errors="backslashreplace") + b"\n")

    debug = info = warning = error = critical = exception = msg


def log_events(changes: Changes) -> None:
    """One line for all the nodes that did the same, so that a large job is not a flood."""
    alike = defaultdict(list)
    for event in changes.events:
        data = event.data
        if "node" in data and event.type.startswith("node."):
            moved = event.type == "node.transition"
            what = f"{data['from']} -> {data['to']}" if moved else event.type
            alike[what, str(data["cause"])].append(event)
        else:
            log.info(event.type, subject=event.subject, message=data.get("message"))
    for (what, cause), events in alike.items():
        nodes = hostlist.fold(event.subject for event in events)[:500]
        say = log.warning if what.endswith("FAILED") else log.info
        say(what, nodes=nodes, cause=cause, message=events[0].data["message"])
