"""The cluster's spent budget. A price of 3600 an hour makes money equal seconds."""

import pytest

from slurmhelper.config.settings import Settings
from tests.simulation.configurations import configuration
from tests.simulation.world import World

pytestmark = pytest.mark.simulation


PRICE = {"compute": 3600}


def with_budget(limit, **nodesets) -> Settings:
    return configuration(top={"cost": {"monthly_budget": limit}}, **nodesets)


def spend(world):
    world.until(lambda: world.daemon.state.costs.spending_stop)
    world.wait(2)


def machines(world, nodeset):
    return {m.node: m.provider for m in world.cloud.machines.values() if m.nodeset == nodeset}


def test_a_backlog_gets_no_further_job_onto_a_paid_node_that_is_up():
    cpu = {"price": PRICE, "idle_timeout": 3000}
    with World(0, with_budget(900, cpu=cpu)) as world:
        world.slurm.nodes["cpu-0"].in_partition = False
        jobs = [world.slurm.submit("cpu", 1, 70 + number % 7 * 9) for number in range(60)]
        spend(world)
        begun = [job for job in jobs if job.state != "PENDING"]
        assert any(job.state == "RUNNING" for job in begun)
        assert len(begun) < len(jobs)

        world.kill_daemon()
        world.start_daemon()
        world.until(lambda: not machines(world, "cpu"), 200)
        world.wait(300)
        assert [job for job in jobs if job.state != "PENDING"] == begun
        assert {(job.state, job.restarts) for job in begun} == {("COMPLETED", 0)}
        assert "monthly budget is used up" in world.slurm.nodes["cpu-1"].reason

        world.reload(with_budget(1e9, cpu=cpu))
        world.until(lambda: all(job.state == "COMPLETED" for job in jobs), 3000)


def test_a_raised_budget_returns_a_node_that_still_drains():
    with World(0, with_budget(200, gpu={"price": PRICE})) as world:
        job = world.slurm.submit("gpu", 2, 900)
        spend(world)
        assert ("DRAIN" in world.slurm.nodes["gpu-1"].flags, job.state) == (True, "RUNNING")
        assert "DRAIN" not in world.slurm.nodes["gpu-0"].flags  # It is static.
        world.reload(with_budget(1e9, gpu={"price": PRICE}))
        world.until(lambda: "DRAIN" not in world.slurm.nodes["gpu-1"].flags, 10)


def test_free_nodesets_keep_their_jobs_and_their_pools():
    free = {"cpu": {"warm": {"idle_nodes": 3}}, "npu": {"price": {"compute": 0}}}
    with World(0, with_budget(10, gpu={"price": PRICE}, **free)) as world:
        spend(world)
        world.wait(400)
        assert len(machines(world, "cpu")) == 3
        jobs = [world.slurm.submit("cpu", 4, 50), world.slurm.submit("npu", 2, 50)]
        world.until(lambda: all(job.state == "COMPLETED" for job in jobs), 300)


def test_a_nodeset_goes_on_at_its_free_option_and_its_static_node_at_any():
    capacity = [{"provider": "east", "price": PRICE}, {"provider": "west", "max_nodes": 2}]
    with World(0, with_budget(10, cpu={"capacity": capacity})) as world:
        spend(world)
        jobs = [world.slurm.submit("cpu", 1, 900) for _ in range(6)]
        world.until(lambda: all(job.state == "RUNNING" for job in jobs), 300)
        late = world.slurm.submit("cpu", 1, 900)
        world.wait(200)
        assert sorted(machines(world, "cpu").values()) == ["east", "west", "west"]
        assert (machines(world, "cpu")["cpu-0"], late.state, late.restarts) == (
            "east",
            "PENDING",
            0,
        )
