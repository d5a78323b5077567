"""Taking in what became of effects and events."""

from dataclasses import replace

from slurmhelper.controller.changes import ChargedUntil
from slurmhelper.controller.decisions import fail_group
from slurmhelper.controller.inputs import (
    Announce,
    CallsDropped,
    CallsEnded,
    Charged,
    ConsolesRead,
    EventsDelivered,
    EventsExpired,
    JobEffectsDone,
    JobsPlaced,
)
from slurmhelper.controller.state import ClusterState
from slurmhelper.cost import sub_accounts
from slurmhelper.cost.meter import day_of
from slurmhelper.lifecycle.events import GroupEvent, node_events
from slurmhelper.lifecycle.outcome import absorb, is_clean_refusal
from slurmhelper.model.states import Cause
from slurmhelper.model.timestamps import Now


def calls_ended(state: ClusterState, ended: CallsEnded, now: Now) -> None:
    for name, outcome in ended.outcomes.items():
        record = state.groups.records.get(name)
        if record and record.group.fallbacks and is_clean_refusal(record, outcome):
            state.observed.calling.discard(name)  # The next option need not wait for a listing.
        else:
            state.observed.call_ended(name, ended.ticket)
        if record:
            try:
                state.amend(absorb(record, outcome, now.steady))
            except Exception as error:
                fail_group(state, record, error, now)


def consoles_read(state: ClusterState, read: ConsolesRead, now: Now) -> None:
    state.changes.consoles += read.logs
    for log in read.logs:
        if (record := state.groups.of(log.node)) and record.state:
            message = (
                f"the end of its console log is kept: see `slurmhelper node console {log.node}`"
            )
            about = {log.node: log.instance_id}
            event = GroupEvent(
                "console_kept", record, record.state, Cause.FAILED, message, (), about
            )
            state.changes.events += node_events(replace(event, only=(log.node,)), now.wall)


def charged(state: ClusterState, news: Charged, now: Now) -> None:
    cost = state.settings.cost
    facts, month = state.facts, day_of(now.wall, cost.zone)[:7]
    state.costs.see_boots(news.booted)
    state.costs.see_charges(news.charges, news.until)
    former = sub_accounts.after_charges(
        facts.former_sub_accounts, state.costs.charged, facts.charged_until, month
    )
    state.remember(
        charged_until=news.until, suspensions=news.suspensions, former_sub_accounts=former
    )
    state.changes.charges += news.charges
    first_day = day_of(max(now.wall - cost.job_retention, 0), cost.zone)
    state.changes.charged = ChargedUntil(news.until, first_day)


def calls_dropped(state: ClusterState, dropped: CallsDropped, now: Now) -> None:
    state.observed.calling.difference_update(dropped.groups)
    state.queue.add(dropped.groups)


def job_effects_done(state: ClusterState, done: JobEffectsDone, now: Now) -> None:
    for effect in done.effects:
        if state.job_effects.get(effect.key) == effect:  # Otherwise it was asked for again.
            del state.job_effects[effect.key]
            state.changes.job_effects[effect.key] = None
    for effect in done.following:
        state.job_effects[effect.key] = state.changes.job_effects[effect.key] = effect


def jobs_placed(state: ClusterState, placed: JobsPlaced, now: Now) -> None:
    """Each run of a job is announced once."""
    state.changes.events += (e for run, e in placed.events.items() if run not in state.placements)
    for run, shares in placed.placements.items():
        if shares is None:
            state.placements.pop(run, None)
        else:
            state.placements[run] = shares
    state.changes.placements |= placed.placements


def announce(state: ClusterState, news: Announce, now: Now) -> None:
    state.changes.events += news.events


def events_delivered(state: ClusterState, delivered: EventsDelivered, now: Now) -> None:
    state.remember(delivered=delivered.through)


def events_expired(state: ClusterState, expired: EventsExpired, now: Now) -> None:
    """Drop them, and announce those that were never delivered."""
    old, facts = expired.sequences, state.facts
    state.changes.drop_events_before = old.stop
    if state.settings.mqtt and (lost := range(max(old.start, facts.delivered + 1), old.stop)):
        count, total = len(lost), facts.dropped + len(lost)
        state.remember(dropped=total, delivered=lost[-1])
        message = f"{count} events were dropped before the broker could take them"
        state.announce(
            "events_dropped", now, message, count=count, first=lost[0], last=lost[-1], total=total
        )
