"""What the other controllers' notes mean. Only our own clock is used, to time their changes."""

from collections.abc import Mapping
from dataclasses import dataclass

from slurmhelper.api.views import Peer
from slurmhelper.standby.presence import Note

LEASE = 3.0  # A leader acts for this long after each renewal,
SUCCESSION = LEASE + 1  # and its successor waits for this long after it has seen the last.
_SILENCE = 10.0


@dataclass(frozen=True)
class _Seen:
    note: Note
    beat_at: float
    lease_at: float


class Peers:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._seen: dict[str, _Seen] = {}

    def see(self, notes: Mapping[str, Note | None], now: float) -> None:
        for name, note in notes.items():
            if note:
                was = self._seen.get(name) or _Seen(note, now, now)
                self._seen[name] = _Seen(
                    note,
                    was.beat_at if note.beat == was.note.beat else now,
                    was.lease_at if note.lease == was.note.lease else now,
                )

    def may_act(self, now: float) -> str | None:
        """The one whose lease may still run. `now` is from before the notes were last read."""
        leases = ((name, each) for name, each in self._seen.items() if each.note.lease)
        return next((name for name, each in leases if now < each.lease_at + SUCCESSION), None)

    def views(self, settings: str, now: float) -> list[Peer]:
        return [
            Peer(name, True, seen.note.settings == settings, seen.note.problem)
            if (seen := self._seen.get(name)) and now < seen.beat_at + _SILENCE
            else Peer(name, False)
            for name in self._names
        ]

    def leader(self, now: float) -> str | None:
        """For people, so it outlasts a late renewal."""
        return self.may_act(now - _SILENCE + SUCCESSION)
