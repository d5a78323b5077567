"""Slurm gives a TPU job the first free slice that it names, even one that is powered down. So the
filter is told which slices are warm, and names those first."""

from functools import partial
from pathlib import Path

from slurmhelper import atomic
from slurmhelper.controller.changes import Changes
from slurmhelper.controller.state import ClusterState
from slurmhelper.daemon import hint_files
from slurmhelper.model.phases import Serving
from slurmhelper.model.states import State


class WarmSlices:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._written: list[str] | None = None

    def note_commit(self, changes: Changes) -> None:
        news = any(each and each.group.slice for each in changes.records.values())
        if not news and self._written is not None:
            return
        slices = [each for each in self._state.groups.records.values() if each.group.slice]
        ready = [each for each in slices if isinstance(each.phase, Serving) and each.phase.unused]
        booting = [
            each for each in slices if each.state is State.CREATING and each.boots_for_a_pool
        ]
        static = [each for each in slices if each.group.static]
        order = (
            [each.group.name for each in (*static, *ready, *booting)] if ready or booting else []
        )
        if order != self._written:
            path, self._written = self._state.settings.slice_order, order
            hint_files.write(partial(_replace, path, order))


def _replace(path: Path, order: list[str]) -> None:
    """If this fails, jobs take the slices by their numbers."""
    with atomic.replacing(path) as draft:
        draft.write_text("\n".join(order))
