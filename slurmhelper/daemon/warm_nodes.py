"""A file for each node that is up, so that the prolog's shell need not start Python for it."""

import shutil
from collections.abc import Sequence
from functools import partial

from slurmhelper.controller.changes import Changes
from slurmhelper.controller.state import ClusterState
from slurmhelper.daemon import hint_files
from slurmhelper.model.phases import Serving


class WarmNodes:
    """A missing file costs a job a few milliseconds, and a stale one Slurm's usual delay."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._folder = state.settings.warm_markers
        self._marked: set[str] = set()  # groups, each of one node and named after it
        hint_files.write(partial(shutil.rmtree, self._folder))

    def see_prolog(self, nodes: Sequence[str]) -> None:
        record = self._state.groups.of(nodes[0]) if len(nodes) == 1 else None
        pool = self._state.pools.get(record.group.nodeset) if record else None
        if pool and pool.timer:  # It learns from every job, however short.
            return
        if self._state.account_budgets.stops:  # Any job could be one that must be turned back.
            return
        # An NPU job's devices are read in its prolog, and a slice serves only one job.
        if record and record.group.kind in ("cpu", "gpu") and isinstance(record.phase, Serving):
            hint_files.write(partial(self._folder.mkdir, exist_ok=True))
            hint_files.write((self._folder / record.group.name).touch)
            self._marked.add(record.group.name)

    def note_commit(self, changes: Changes) -> None:
        stopped = self._state.account_budgets.stops
        for name in set(self._marked) if stopped else self._marked & changes.records.keys():
            self._marked.remove(name)
            hint_files.write((self._folder / name).unlink)
