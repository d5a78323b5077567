"""Lets a test act at the very moment at which the daemon runs scontrol."""

import os
import shlex

from slurmhelper.lab.machine import require


class Scontrol:
    """Make it before the lab, which takes its PATH from the test's."""

    def __init__(self, folder, monkeypatch):
        self._hook = folder / "scontrol-hook"
        wrapper = folder / "wrapped" / "scontrol"
        real, hook = shlex.quote(str(require("scontrol"))), shlex.quote(str(self._hook))
        wrapper.parent.mkdir()
        wrapper.write_text(
            f"#!/bin/sh\nreal={real} hook={hook}\n"
            '[ ! -e "$hook" ] || . "$hook"\nexec "$real" "$@"\n'
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")

    def once(self, pattern, commands):
        """Runs the commands before the next scontrol whose arguments match. `$real` is Slurm's."""
        draft = self._hook.with_suffix(".new")
        draft.write_text(f'case "$*" in {pattern}) rm "$hook"; {commands} ;; esac\n')
        draft.replace(self._hook)

    @property
    def has_fired(self):
        return not self._hook.exists()
