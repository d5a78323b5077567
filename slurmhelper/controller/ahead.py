"""Books nodes for the reservations and waiting jobs of the nodesets that boot ahead."""

from slurmhelper.config.nodeset import Nodeset
from slurmhelper.controller.inputs import Expect
from slurmhelper.controller.reconciler import Outcome, Reconciler
from slurmhelper.controller.state import ClusterState
from slurmhelper.model.reading import Fields, Need, Reading
from slurmhelper.model.timestamps import Now
from slurmhelper.pools.ahead import for_jobs, for_reservations

_FIELDS = Fields.STANDING | Fields.REQUEST | Fields.THROTTLE
_LONGEST_INTERVAL = 60.0


class BootAhead(Reconciler):
    name = "booting ahead"

    def watched(self, state: ClusterState, now: Now) -> object:
        return id(state.settings), state.account_budgets.stops

    def need(self, state: ClusterState, now: Now) -> Need | None:
        if not (nodesets := _booting_ahead(state)):
            return Need(jobs=frozenset()) if state.expected else None
        partitions = frozenset(p for name, n in nodesets.items() for p in (name, *n.partitions))
        return Need(_FIELDS, partitions, reservations=True, max_age=_LONGEST_INTERVAL)

    def reconcile(self, state: ClusterState, reading: Reading, now: Now) -> Outcome:
        nodesets = _booting_ahead(state)
        longest_boot = max((each.boot_timeout for each in nodesets.values()), default=0)
        horizon = 2 * longest_boot + _LONGEST_INTERVAL
        stops, paid = state.account_budgets.stops, state.settings.paid_options
        bookings = (
            *for_reservations(reading.reservations, nodesets),
            *for_jobs(reading.jobs, nodesets, now.wall, horizon, dict.fromkeys(stops, paid)),
        )
        return Outcome(inputs=[Expect(bookings)] if bookings != state.expected else [])

    def without_reading(self, state: ClusterState) -> list[Expect]:
        # Until something is expected, no idle node of these nodesets may go.
        return [Expect(())] if state.expected is None else []


def _booting_ahead(state: ClusterState) -> dict[str, Nodeset]:
    return {name: each for name, each in state.settings.nodesets.items() if each.warm.boot_ahead}
