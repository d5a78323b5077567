"""Which groups exist: those configured, and those that have yet to be removed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from slurmhelper.config.settings import Settings
from slurmhelper.model.group import Group
from slurmhelper.model.instance import Instance
from slurmhelper.model.phases import Removed, Unprovisioned
from slurmhelper.model.record import Action, Record, Request
from slurmhelper.model.states import Cause, State


class Groups:
    def __init__(self, stored: Iterable[Record]) -> None:
        self.records = {record.group.name: record for record in stored}
        self.owners = {node: name for name, r in self.records.items() for node in r.group.nodes}
        self.unsaved: dict[str, Record | None] = {}
        self.claimed: Counter[tuple[str, str]] = Counter()  # nodes, by nodeset and provider
        self.creating: dict[str, dict[str, None]] = defaultdict(dict)  # groups, by nodeset
        self.unmanaged: set[str] = set()  # groups
        for record in self.records.values():
            self._count(record, 1)
        self._configured: dict[str, Group] = {}
        # As configured. Slurm would power them down as soon as they are idle, so they stay dynamic.
        self.not_yet_static: dict[str, Group] = {}
        self._blocked: list[Group] = []  # an outgoing group still has the name or a node

    def of(self, node: str) -> Record | None:
        return self.records.get(self.owners.get(node, ""))

    def at(self, provider: str, names: Iterable[str]) -> list[str]:
        """Those of the groups that can have instances at this provider."""
        records = self.records
        return [n for n in names if n in records and provider in records[n].group.providers]

    def is_configured(self, group: Group) -> bool:
        return self._configured.get(group.name) == group

    def configure(self, settings: Settings, now: float) -> None:
        self._configured = {group.name: group for group in settings.groups}
        self.not_yet_static = {}
        for group in settings.groups:
            current = self._with_options(group)
            if group.static and current and current.group == replace(group, static=False):
                self.not_yet_static[group.name], self._configured[group.name] = group, current.group
                if current.request and current.request.cause is Cause.COUNT_REDUCED:
                    self.put(replace(current, request=None))  # The count has been restored.
        self._blocked = list(self._configured.values())
        self.admit(now)

    def _with_options(self, group: Group) -> Record | None:
        """A group keeps its instances while their provider is still among its options."""
        current = self.records.get(group.name)
        if not current or (old := current.group).providers == group.providers:
            return current
        moved = replace(old, provider=group.provider, fallbacks=group.fallbacks)
        needed = {current.provider} if current.claim else set(old.providers)
        if replace(moved, static=group.static) == group and needed.intersection(group.providers):
            claim = current.claim and replace(current.claim, provider=current.provider)
            self.put(current := replace(current, group=moved, claim=claim))
        return current

    def make_static(self, never_suspended: Collection[str], now: float) -> list[str]:
        waiting = self.not_yet_static.values()
        ready = [each for each in waiting if all(node in never_suspended for node in each.nodes)]
        for group in ready:
            self._configured[group.name] = self.not_yet_static.pop(group.name)
            self._admit(group, now)
        return [group.name for group in ready]

    def admit(self, now: float) -> list[str]:
        """Give a record to each configured group that nothing stands in the way of."""
        waiting, self._blocked = self._blocked, []
        return [group.name for group in waiting if self._admit(group, now)]

    def _admit(self, group: Group, now: float) -> bool:
        current = self.records.get(group.name)
        if current and current.group == group:
            return True
        if current and replace(current.group, static=group.static) == group:
            # Slurm would never idle it out: it is still in SuspendExcNodes.
            spared = current.request or current.stopped_on_purpose
            if current.group.static and current.claim and not spared:
                current = replace(
                    current, request=Request(Action.DELETE, cause=Cause.COUNT_REDUCED)
                )
            self.put(replace(current, group=group))
            return True
        rivals = {self.owners[node] for node in group.nodes if node in self.owners}
        rivals |= {group.name} if current else set()
        if any(self.records[name].state for name in rivals):
            self._blocked.append(group)
            return False
        for name in rivals:
            self.forget(name)
        self.put(Record(group, Unprovisioned(), now))
        return True

    def add_stray(self, provider: str, instance: Instance, now: float) -> str | None:
        """A removed group for an instance of a node that we have no record of."""
        if instance.node in self.owners or instance.node in self.records:
            return None
        group = Group(instance.node, instance.nodeset, provider, "cpu", (instance.node,), False)
        self.put(Record(group, Removed(), now))
        return group.name

    def put(self, record: Record) -> None:
        name = record.group.name
        if before := self.records.get(name):
            self._count(before, -1)
        else:
            self.owners.update(dict.fromkeys(record.group.nodes, name))
        self._count(record, 1)
        self.records[name] = self.unsaved[name] = record

    def _count(self, record: Record, sign: int) -> None:
        group = record.group
        if record.unmanaged:
            (self.unmanaged.add if sign > 0 else self.unmanaged.remove)(group.name)
        if record.claim:
            self.claimed[group.nodeset, record.provider] += sign * len(group.nodes)
        if record.state is State.CREATING and sign > 0:
            self.creating[group.nodeset][group.name] = None
        elif record.state is State.CREATING:
            del self.creating[group.nodeset][group.name]

    def forget(self, name: str) -> None:
        self._count(self.records[name], -1)
        for node in self.records.pop(name).group.nodes:
            del self.owners[node]
        self.unsaved[name] = None
