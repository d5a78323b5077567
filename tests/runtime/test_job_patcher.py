"""Batches, refusals, and the two owners of a job's AdminComment."""

import asyncio

from slurmhelper.model.patches import JobPatch, Owner

NOTE, SENTENCE = "slurmhelper(gres=npu:2;prefer=;shun=a)", "[slurmhelper: No capacity.]"


def apply(rig, owner, *keys, read_at=None):
    patches = [JobPatch(job, keys) for job in rig.queue.values()]
    return rig.do(rig.patcher.apply(owner, patches, rig.wall() if read_at is None else read_at))


def test_a_refused_batch_is_split_and_only_the_refused_job_waits(rig):
    rig.refusing = {"2"}
    assert apply(rig, Owner.STEERING, "Prefer=a").doubtful == ["1", "2", "3"]
    second = apply(rig, Owner.STEERING, "Prefer=a")
    assert (second.done, second.refused) == (["1", "3"], {"2": "refused"})
    apply(rig, Owner.STEERING, "Prefer=b")
    assert rig.updates[-1] == ("1,3", "Prefer=b")
    rig.do(asyncio.sleep(6))
    assert apply(rig, Owner.STEERING, "Prefer=b").refused == {"2": "refused"}


def test_steering_keeps_a_sentence_that_was_written_after_its_reading(rig):
    apply(rig, Owner.COMMENTS, f"AdminComment={SENTENCE}")
    apply(rig, Owner.STEERING, f"AdminComment={NOTE}", read_at=0)
    assert rig.queue["1"].admin_comment == f"{NOTE} {SENTENCE}"


def test_a_sentence_never_overwrites_a_note_that_was_written_after_its_reading(rig):
    apply(rig, Owner.STEERING, f"AdminComment={NOTE}")
    late = apply(rig, Owner.COMMENTS, f"AdminComment={SENTENCE}", read_at=0)
    assert (late.outdated, rig.queue["1"].admin_comment) == (["1", "2", "3"], NOTE)
