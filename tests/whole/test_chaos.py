from tests.harness.chaos import LAB, run_chaos


def test_no_job_instance_or_event_is_lost_when_every_part_is_killed(lab):
    seen = run_chaos(lab(**LAB), jobs=16, kills=6, seed=1, patience=240)
    assert set(seen.kills) == {"daemon", "broker", "slurmctld"}
    assert (seen.finished, seen.slurmds, seen.missing) == (16, [], [])
    assert seen.events > 30
