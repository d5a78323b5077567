"""One task's cost, error or hang is its own."""

import asyncio
import sys
from collections import Counter

from slurmhelper import program
from slurmhelper.model.reading import Need
from slurmhelper.runtime.runner import Next
from slurmhelper.runtime.watchdog import Pulse
from tests.runtime.rig import Feature, spend

BUSY = "import time\nwhile time.process_time() < 0.3: pass"


async def test_a_task_is_charged_for_its_own_programs_alone():
    with program.metered() as idle:
        waiting = asyncio.create_task(program.run(["sleep", "600"], timeout=600))
        await asyncio.sleep(0)
    with program.metered() as busy:
        await program.run([sys.executable, "-c", BUSY], timeout=120)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert idle.steps == 1
    assert idle.seconds < 0.25 < busy.seconds


def test_a_dear_task_slows_only_itself(rig):
    turns = Counter()

    async def turn(name, cost):
        turns[name] += 1
        await spend(cost)
        return Next(1)

    rig.runner.add("dear", lambda: turn("dear", 0.5))
    rig.runner.add("cheap", lambda: turn("cheap", 0))
    rig.run_for(29.5)
    assert turns == {"dear": 3, "cheap": 30}


def test_an_error_shows_until_a_turn_works_and_stops_no_other_task(rig):
    rig.runner.add_reconciler(broken := Feature("broken", Need(), ("Gres=npu:1",)))
    rig.runner.add_reconciler(sound := Feature("sound", Need()))
    for _ in range(12):
        rig.run_for(1)
        assert rig.runner.problems == {"broken": "job comments may not change Gres"}
    assert (sound.turns, rig.updates) == (3, [])
    broken.reconcile = sound.reconcile
    rig.run_for(6)
    assert rig.runner.problems == {}


def test_the_watchdog_sees_the_one_task_that_hangs(rig):
    async def rests():
        return Next(86_400)

    async def works_for_long():
        while True:
            await asyncio.sleep(10)
            await spend(0)

    rig.runner.add("hangs", asyncio.Event().wait)
    rig.runner.add("rests", rests)
    rig.runner.add("works", works_for_long)
    rig.runner.add_reconciler(feature := Feature("reconciles", Need()))
    pulse = Pulse()
    for _ in range(12):
        rig.run_for(60)
        stalled = pulse.stalled(rig.runner.beats(), rig.writer.state.settings.slurm, rig.wall())
    assert stalled == ["hangs"]
    assert feature.turns > 100


def test_no_job_is_changed_while_the_store_cannot_be_written(rig):
    rig.runner.add_reconciler(Feature("comments", Need(), ("AdminComment=x",)))
    rig.run_for(0.05)  # Its first reading is under way.
    rig.writer.problem = "the disk is full"
    rig.run_for(60)
    assert (len(rig.readings), rig.updates) == (1, [])
    rig.writer.problem = None
    rig.run_for(5)
    assert rig.updates[0] == ("1,2,3", "AdminComment=x")
