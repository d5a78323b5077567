"""The PrologSlurmctld launcher. Every job runs it, so a shell decides whether Python is needed."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path


def with_any_of(stems: Sequence[str]) -> str:
    """A shell pattern for the hostlists that have one of these beginnings of names."""
    return "|".join(f"*{shlex.quote(stem)}*" for stem in stems) or "''"


def single_use_lines(stems: Sequence[str], nodes: Sequence[str], sinfo: str, scontrol: str) -> str:
    """Has Slurm power a warm slice down after this job, even while the daemon is down or paused.
    A slice that is powered down is left to the daemon: Slurm 22.05 would take it for up."""
    listing = f"""{sinfo} --local -ahN -n "$SLURM_JOB_NODELIST" -O 'NodeList: ,StateComplete:'"""
    return f"""\
case $SLURM_JOB_NODELIST in {with_any_of(stems)})
    up=$({listing} 2>/dev/null | while read -r node state; do
        case $state in (*power*_down*) continue ;; esac
        case $node in ({"|".join(nodes)}) printf %s, "$node" ;; esac
    done)
    [ -z "$up" ] || {scontrol} update NodeName="${{up%,}}" State=POWER_DOWN >/dev/null 2>&1
esac"""


def prolog_script(stems: Sequence[str], warm: Path, theirs: str | None, python: str) -> list[str]:
    """`python` ends with the command that waits for a job's nodes, which is told when the prolog
    began."""
    lines = ["read -r began _ </proc/uptime"]
    if theirs:
        # Slurm takes a pattern here, and runs the matches in reverse order.
        pattern = re.sub(r"[^A-Za-z0-9_/.*?\[\]!-]+", lambda text: shlex.quote(text[0]), theirs)
        lines += [
            "set --",
            f'for theirs in {pattern}; do set -- "$theirs" "$@"; done',
            'for theirs; do "$theirs" || exit; done',
        ]
    return [
        *lines,
        f"case $SLURM_JOB_NODELIST in {with_any_of(stems)}) ;; *) exit 0 ;; esac",
        f'[ ! -e {shlex.quote(str(warm))}/"$SLURM_JOB_NODELIST" ] || exit 0',
        python,
    ]
