"""Which nodesets may create instances now."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from slurmhelper.config.nodeset import Rules
from slurmhelper.events.envelope import Event, cluster_event
from slurmhelper.lifecycle import breaker
from slurmhelper.lifecycle.breaker import Health
from slurmhelper.lifecycle.decision import Notice
from slurmhelper.lifecycle.notices import timestamp
from slurmhelper.lifecycle.states import State


class Embargoes:
    def __init__(self, cluster: str, stored: Mapping[str, Mapping[str, Any]]) -> None:
        self.health = {nodeset: Health(**fields) for nodeset, fields in stored.items()}
        self.in_force: dict[str, str] = {}
        self.unsaved = False
        self._cluster = cluster

    def fact(self) -> dict[str, Any]:
        self.unsaved = False
        return {name: asdict(health) for name, health in self.health.items()}

    def refresh(self, rules: Mapping[str, Rules], now: float) -> set[str]:
        """Returns the nodesets whose embargo began, changed or ended."""
        before, self.in_force = self.in_force, {}
        for name, each in rules.items():
            if each.reservation_end is not None and now >= each.reservation_end:
                self.in_force[name] = "the reservation has ended"
            elif name in self.health and (reason := self.health[name].embargo(now)):
                self.in_force[name] = reason
        return {name for name, _ in before.items() ^ self.in_force.items()}

    def next_change(self, rules: Mapping[str, Rules], now: float) -> float | None:
        times = [health.until for health in self.health.values()]
        times += [each.reservation_end or 0 for each in rules.values()]
        return min((time for time in times if time > now), default=None)

    def on_trial(self, nodeset: str, now: float) -> bool:
        return nodeset in self.health and self.health[nodeset].on_trial(now)

    def learn(self, notice: Notice, rules: Rules, began: float, now: float) -> list[Event]:
        """Count the end of a boot that began at `began`."""
        nodeset, state = notice.record.group.nodeset, notice.record.state
        before = self.health.get(nodeset, Health())
        if state is State.ACTIVE:
            after = breaker.after_success(before, now)
        elif state is State.FAILED:
            after = breaker.after_failure(before, rules, notice.cause, notice.message, began, now)
        else:
            return []
        self.health[nodeset] = after
        self.unsaved |= (after.failures, after.until) != (before.failures, before.until)
        if after.until > before.until:
            type = "breaker_opened" if after.trips > before.trips else "cooldown"
            details = {"cause": notice.cause, "until": timestamp(after.until)}
            return [self._event(type, nodeset, now, after.reason, **details)]
        if before.trips and not after.trips:
            return [self._event("breaker_closed", nodeset, now, "a node has booted")]
        return []

    def reset(self, nodeset: str, now: float) -> list[Event]:
        before = self.health.pop(nodeset, Health())
        self.unsaved = True
        if before.trips or before.embargo(now):
            return [self._event("breaker_closed", nodeset, now, "an operator has reset it")]
        return []

    def _event(self, type: str, nodeset: str, now: float, message: str, **data: Any) -> Event:
        return cluster_event(type, self._cluster, now, message, nodeset=nodeset, **data)
