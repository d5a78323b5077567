"""Which listed instances are this installation's.

A provider lists everything that carries the cluster's name, which a lab or a staging controller
may share. The lifecycle sees only what is shown to be ours, and the rest are orphans. An instance
is ours if:

- it is labelled with our installation's id;
- a record names it, as for those that an earlier release made;
- it has no label, and appeared while a creation of ours for its node went unanswered;
- its slurmd serves our slurmctld, on a node that was already up when the daemon started; or
- an operator has adopted it.
"""

import ipaddress
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from slurmhelper.controller.inputs import Listing
from slurmhelper.model.instance import Instance, Status
from slurmhelper.model.nodes import Inspection, NodeView, Power
from slurmhelper.model.phases import Deleting, Serving, TearingDown
from slurmhelper.model.record import Record

Key = tuple[str, str]  # a node, and an instance's id


@dataclass(frozen=True)
class Orphan:
    provider: str
    instance: Instance
    since: float  # when this daemon first saw it
    during: str | None = None  # the token of a creation of ours that it may have come from

    @property
    def key(self) -> Key:
        return self.instance.node, self.instance.id


class Ownership:
    def __init__(self) -> None:
        self.listings: dict[str, Listing] = {}  # by provider, whole
        self.orphans: dict[str, dict[str, list[Orphan]]] = {}  # by provider and node
        # Nodes whose instance is known, or that have been down: a slurmd there proves nothing.
        self.settled: set[str] = set()
        self.undecided: set[str] = set()  # nodes whose slurmd has yet to be looked at
        self.reported: set[Key] = set()
        self._ours: dict[str, set[Key]] = {}  # by provider, for as long as it lists them

    def keep_only(self, providers: Collection[str]) -> None:
        for by_provider in (self.listings, self.orphans, self._ours):
            for name in by_provider.keys() - providers:
                del by_provider[name]

    def see_nodes(self, nodes: Mapping[str, NodeView], changed: Iterable[str]) -> None:
        self.settled.update(n for n in changed if n in nodes and nodes[n].power is not Power.ON)

    def own_part(
        self, listing: Listing, record_of: Callable[[str], Record | None], calling: Collection[str]
    ) -> Listing:
        """Takes note of the listing's orphans, and returns it without them. `calling` has the
        groups whose provider call is under way."""
        provider = listing.provider
        self.listings[provider] = listing
        if listing.fault:
            return listing
        known, before = self._ours.get(provider, set()), self.orphans.get(provider)
        own: dict[str, tuple[Instance, ...]] = {}
        orphans: dict[str, list[Orphan]] = {}
        for node, instances in listing.by_node.items():
            for each in instances:
                if each.installation != listing.installation and (node, each.id) not in known:
                    record = record_of(node)
                    orphan = _as_orphan(listing, each, record, before)
                    if not (record and _is_explained(record, orphan, listing, calling)):
                        orphans.setdefault(node, []).append(orphan)
                        continue
                own[node] = (*own.get(node, ()), each)
        listed = {(node, each.id) for node, instances in own.items() for each in instances}
        # A fixed machine has the same id when someone else switches it on.
        self._ours[provider] = known & listed if listing.fixed_machines else listed
        self.orphans[provider] = orphans
        self.settled.update(own)
        return replace(listing, by_node=own) if orphans else listing

    def adopt(self, keys: Collection[Key]) -> list[Listing]:
        """Returns the listings that must be looked at again."""
        found = [each for each in self.all_orphans() if each.key in keys]
        for each in found:
            self._ours[each.provider].add(each.key)
        return [self.listings[name] for name in dict.fromkeys(each.provider for each in found)]

    def all_orphans(self) -> Iterator[Orphan]:
        """Two providers in one account may both give the same."""
        for by_node in self.orphans.values():
            for orphans in by_node.values():
                yield from orphans

    def of(self, node: str) -> list[Orphan]:
        return [each for by_node in self.orphans.values() for each in by_node.get(node, ())]


def _as_orphan(
    listing: Listing,
    instance: Instance,
    record: Record | None,
    before: Mapping[str, Sequence[Orphan]] | None,
) -> Orphan:
    for earlier in (before or {}).get(instance.node, ()):
        if earlier.instance.id == instance.id:
            return replace(earlier, instance=instance)
    # In a first listing, nothing shows that it is new.
    claim = record.claim if record and before is not None and not instance.installation else None
    during = claim.token if claim and not claim.hosts else None
    return Orphan(listing.provider, instance, listing.began, during)


def _is_explained(
    record: Record, orphan: Orphan, listing: Listing, calling: Collection[str]
) -> bool:
    """Whether the record shows that we made it."""
    claim, phase = record.claim, record.phase
    if claim and not claim.hosts:
        unanswered = claim.unconfirmed_at is not None and record.group.name not in calling
        return unanswered and claim.token == orphan.during
    switched_off = isinstance(phase, Deleting | TearingDown) and phase.accepted
    named = record.instance_id(orphan.instance.node) == orphan.instance.id
    return named and not (listing.fixed_machines and switched_off)


def needs_a_label(record: Record | None, instance: Instance) -> bool:
    """Whether it is in our service, and does not say so."""
    serving = record and isinstance(record.phase, Serving) and not instance.installation
    return bool(record and serving and record.instance_id(instance.node) == instance.id)


def behind_the_slurmd(
    candidates: Sequence[Instance], seen: Inspection, *, claimed: bool
) -> Instance | None:
    """Returns the instance that a node's slurmd runs on, if that can be told. `claimed` says that
    the node's record names another, which is not listed."""
    running = {each.id: each for each in candidates if each.status is Status.RUNNING}
    if not seen.answers:
        return None
    if seen.instance_id:
        return running.get(seen.instance_id)
    possible = list(running.values())
    if _is_numeric(seen.address):
        if len(matching := [each for each in possible if each.address == seen.address]) == 1:
            return matching[0]
        possible = [each for each in possible if not _is_numeric(each.address)]
    # The slurmd runs on some instance of that name, so it is the only one that may be it.
    if len(possible) == 1 and not (claimed and possible[0].installation):
        return possible[0]
    return None


def _is_numeric(address: str | None) -> bool:
    try:
        ipaddress.ip_address(address or "")
    except ValueError:
        return False
    return True
