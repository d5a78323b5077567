"""Our sentence in a job's AdminComment, beside whatever the site keeps there.

Of a job's other texts, Comment and Extra are its user's, and only plugins can set SystemComment
or the reason.
"""

import re
from collections import Counter
from collections.abc import Iterable

from slurmhelper.model.jobs import tasks_label
from slurmhelper.model.waiting import QueuedJob

MOST_JOBS = 200  # Each comment costs slurmctld a write lock, and two lines of its log.
_OURS = re.compile(r"(^)?(?(1)| ?)\[slurmhelper: ([^][]*)\](?(1) ?)")
_LONGEST = 1024  # Slurm refuses more.
_MOST_SPANS = 2000  # that `tasks_label` lists


def sentence_in(comment: str) -> str | None:
    found = _OURS.search(comment) if comment else None
    return found[2] if found else None


def with_sentence(comment: str, sentence: str | None) -> str | None:
    """None if the comment must stay as it is."""
    others = _OURS.sub("", comment)
    if not sentence:
        return others
    new = f"{others} [slurmhelper: {sentence}]" if others else f"[slurmhelper: {sentence}]"
    is_json = others.lstrip().startswith(("{", "["))  # Some program reads it.
    if is_json or len(new.encode(errors="replace")) > _LONGEST:
        return others if others != comment else None
    return new


def first_of_each_user(jobs: Iterable[QueuedJob]) -> list[QueuedJob]:
    """Users take turns, each with their next job to start. Jobs that have a sentence come first,
    so that changing priorities do not move it about."""
    ordered = sorted(jobs, key=lambda j: (not sentence_in(j.admin_comment), -j.priority, j.id))
    taken: Counter[int] = Counter()
    turns = []
    for job in ordered:
        taken[job.user] += 1
        if taken[job.user] <= MOST_JOBS:
            turns.append((taken[job.user], job))
    return [job for _, job in sorted(turns, key=lambda each: each[0])[:MOST_JOBS]]


def address(label: str) -> str | None:
    """For scontrol. An array's own id would mean its running tasks too, and naming only some of
    the tasks that share a record would give each one of its own."""
    array, bracket, listed = label.partition("_[")
    if not bracket:
        return label
    tasks: list[int] = []
    spans = 0
    for item in listed.rstrip("]").partition("%")[0].split(","):
        if not (found := re.fullmatch(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", item)):
            return None
        some = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if (spans := spans + (len(some) if some.step > 1 else 1)) > _MOST_SPANS:
            return None
        tasks += some
    return tasks_label(int(array), tasks)
