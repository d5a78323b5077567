"""The hook launchers: self-contained programs that need neither PATH nor this package."""

import os
import shlex
import sys
from importlib.resources import files

from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.site import HEADER, Site


def interpreter() -> str:
    # The system's comes first: a failing prolog stops every job, and it outlives our upgrades.
    for path in ("/usr/bin/python3", os.path.realpath(sys.executable)):
        if os.access(path, os.X_OK) and path.isprintable() and " " not in path:
            return path
    raise Failure("the hooks need a Python whose path has no spaces, such as /usr/bin/python3")


def _python(module: str, call: str) -> str:
    source = files("slurmhelper.hooks").joinpath(f"{module}.py").read_text()
    return f"#!{interpreter()} -IS\n{HEADER}\n{source}\n\n{call}\n"


def launchers(settings: Settings, slurm: Capabilities, site: Site) -> dict[str, str]:
    socket = str(settings.socket_path)
    stems = sorted({_stem(node) for group in settings.groups for node in group.nodes})
    theirs = None if slurm.several_prologs else _theirs(site, "PrologSlurmctld", "prolog")
    limit = site.get("PrologEpilogTimeout") or ""
    # Overrunning Slurm's limit would requeue the job.
    patience = max(int(limit) - 5, 0) if limit.isdecimal() else None
    return {
        **{
            hook: _python("notify", f"power({socket!a}, {hook!a})")
            for hook in ("resume", "suspend", "resume-fail")
        },
        "prolog": _python("notify", f"prolog({socket!a}, {stems!a}, {patience!a}, {theirs!a})"),
        "task-prolog": _task_prolog(_theirs(site, "TaskProlog", "task-prolog")),
    }


def _stem(node: str) -> str:
    """The part of a name that no hostlist can fold away."""
    return node[: next((i for i, char in enumerate(node) if char.isdigit()), len(node))]


def _theirs(site: Site, key: str, hook: str) -> str | None:
    path = site.get(key)
    return None if path is None or path.endswith(f"/hooks/{hook}") else path


def _task_prolog(theirs: str | None) -> str:
    return f"#!/bin/sh\n{HEADER}\n" + (f"exec {shlex.quote(theirs)}\n" if theirs else "")
