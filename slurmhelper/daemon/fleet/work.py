"""What a round of decisions asks for, gathered into batches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from slurmhelper.config.providers import ProviderSettings
from slurmhelper.lifecycle.decision import NodeUpdate, Operation, Order
from slurmhelper.lifecycle.record import Call, Record


@dataclass(frozen=True)
class Batch:
    """One provider call."""

    provider: str
    nodeset: str
    call: Call
    items: list[tuple[Record, Operation]]


@dataclass
class Work:
    updates: list[NodeUpdate] = field(default_factory=list)
    operations: list[tuple[Record, Operation]] = field(default_factory=list)
    signals: dict[int, str] = field(default_factory=dict)
    requeued: set[int] = field(default_factory=set)
    revive: set[int] = field(default_factory=set)

    def grouped_updates(self) -> Iterator[tuple[list[str], Order, str]]:
        alike = defaultdict(list)
        for update in self.updates:
            alike[update.order, update.reason].append(update.node)
        for order, reason in sorted(alike, key=lambda key: list(Order).index(key[0])):
            yield alike[order, reason], order, reason

    def briefly_open(self) -> set[str]:
        """The nodes whose hold one update lifts and a later one puts back."""
        lifted = {each.node for each in self.updates if each.order in (Order.IDLE, Order.RESUME)}
        held = {each.node for each in self.updates if each.order in (Order.DRAIN, Order.DOWN)}
        return lifted & held

    def batches(self, providers: Mapping[str, ProviderSettings]) -> Iterator[Batch]:
        """A job's nodes stay in one batch unless they alone are too many for one."""
        alike: dict[tuple[str, str, Call], dict[object, list[tuple[Record, Operation]]]] = {}
        for record, operation in self.operations:
            group, call = record.group, operation.call
            together = record.jobs[0] if record.jobs and call is Call.CREATE else group.name
            by_job = alike.setdefault((group.provider, group.nodeset, call), {})
            by_job.setdefault(together, []).append((record, operation))
        for (provider, nodeset, call), by_job in alike.items():
            size = providers[provider].batch_size
            items: list[tuple[Record, Operation]] = []
            for job in by_job.values():
                if items and len(items) + len(job) > size:
                    yield Batch(provider, nodeset, call, items)
                    items = []
                items += job
                while len(items) > size:
                    yield Batch(provider, nodeset, call, items[:size])
                    items = items[size:]
            yield Batch(provider, nodeset, call, items)
