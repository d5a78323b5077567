"""Every State= of `scontrol update`, on a node in each of our states.

Each combination has a node of its own. A nodeset is named after the situation of its nodes.
"""

import contextlib
import itertools
import re
from dataclasses import dataclass

import psutil
import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cloud import Cloud
from tests.harness.cluster import CPU, Job, dynamic, static
from tests.harness.waiting import until

pytestmark = [pytest.mark.whole, pytest.mark.long]


HOLDS = {"DOWN": "down", "DRAIN": "drained", "FAIL": "drained"}
POWER_DOWNS = ("POWER_DOWN", "POWER_DOWN_ASAP", "POWER_DOWN_FORCE")
OTHERS = ("FUTURE", "RESUME", "UNDRAIN", "IDLE", "ALLOC", "POWER_UP", "NoResp", "CANCEL_REBOOT")
REASON = "ticket 42"
UPDATES = list(itertools.product([*HOLDS, *POWER_DOWNS, *OTHERS], [REASON, None]))
ENDS_JOBS = ("DOWN", "FUTURE", "POWER_DOWN_FORCE")

# For each situation, the kind of its nodes and the state that they are in.
SITUATIONS = {
    "unprovisioned": (dynamic, "UNPROVISIONED"),
    "creating": (dynamic, "CREATING"),
    "idle": (dynamic, "ACTIVE"),
    "busy": (dynamic, "ACTIVE"),
    "static": (static, "ACTIVE"),
    "suspending": (static, "SUSPENDING"),
    "suspended": (dynamic, "SUSPENDED"),
    "repairing": (static, "REPAIRING"),
    "failed": (dynamic, "FAILED"),
    "deleting": (static, "DELETING"),
}
HELD_BY_US = ("suspending", "suspended", "repairing", "failed", "deleting")
LABS = [
    ("unprovisioned", "creating", "failed", "deleting"),
    ("suspending", "suspended", "repairing"),
    ("idle", "busy", "static"),
]
# Slurm pings after a third of SlurmdTimeout, which is what ends a NoResp.
SITE = "SlurmdTimeout=45\nMinJobAge=3600\nSchedulerParameters=sched_interval=2"


def node_name(situation, number):
    """Read as a number, it is an address on loopback.

    At a power-down, Slurm makes a node's name its address. If it then pings the node, a name that
    does not resolve stalls the whole of slurmctld for 10 s.
    """
    return f"0x7f00{list(SITUATIONS).index(situation) + 10}{number + 10}"


@dataclass
class Case:
    node: str
    situation: str
    state: str
    reason: str | None
    instance: str | None = None  # at the time of the update
    job: Job | None = None
    future: bool = False

    @property
    def stopped(self):
        return self.situation in ("suspending", "suspended")

    def __str__(self):
        reason = "with" if self.reason else "without"
        return f"{self.situation} ({self.node}), State={self.state} {reason} a reason"


class Reading:
    """The whole lab in a few calls, since a call for each node would take too long."""

    def __init__(self, cluster, cloud):
        status = cluster.ask("status")
        self.entries = {each["node"]: each for each in status["nodes"]}
        self.activity, self.unavailable = status["activity"], status["unavailable"]
        self.machines = cloud.machines()
        jobs = cluster.run("squeue", "-h", "-t", "all", "-o", "%i %T").stdout
        self.jobs = {int(id): state for id, state in map(str.split, jobs.splitlines())}
        self.slurm = {}
        for text in cluster.run("scontrol", "show", "node").stdout.split("NodeName=")[1:]:
            reason = re.search(r"(?m)^\s*Reason=(.*?)( \[\S+\])?$", text)
            state = re.search(r"\bState=(\S+)", text)[1]
            self.slurm[text.split()[0]] = (state, reason[1] if reason else "")

    def shown(self, node):
        return self.slurm.get(node, ("FUTURE", ""))  # Slurm hides such a node.

    def flags(self, node):
        return set(self.shown(node)[0].split("+"))

    def state(self, node):
        return self.entries[node]["state"]

    def machines_of(self, node):
        return {id: each["status"] for id, each in self.machines.items() if each["node"] == node}

    def facts(self, node):
        return self.shown(node), self.state(node), self.machines_of(node)

    def describe(self, node):
        return (
            f"Slurm shows {self.shown(node)}; status shows {self.state(node)}, "
            f"{self.activity.get(node)!r}, unavailable {self.unavailable.get(node)}; "
            f"the machines are {list(self.machines_of(node).values())}"
        )


def obeyed(case, now):
    """What is wrong with the node, once the held operations have been released."""
    node, listed = case.node, now.unavailable.get(case.node, {})
    if case.stopped and case.instance not in now.machines:
        yield "the stopped instance was deleted"
    powered_down = case.state in POWER_DOWNS and SITUATIONS[case.situation][1] == "ACTIVE"
    if powered_down and case.instance in now.machines:
        yield "the instance was not deleted"
    lasts = case.situation == "busy" and case.state not in ENDS_JOBS
    if lasts and (now.jobs[case.job.id], case.job.starts) != ("COMPLETED", 1):
        yield f"the job that was running is {now.jobs[case.job.id]}"
    if case.future:
        if listed.get("condition") != "unknown_to_slurm":
            yield "it is not listed as unknown_to_slurm"
        return
    if now.state(node) not in ("UNPROVISIONED", "ACTIVE", "SUSPENDED"):
        yield "it does not come to rest"
    if case.state in HOLDS:
        # A stopped node may have a drain of ours beside the administrator's DOWN.
        conditions = [HOLDS[flag] for flag in now.flags(node) & HOLDS.keys()]
        if case.state not in now.flags(node) or now.shown(node)[1] != case.reason:
            yield "the hold or its reason is gone"
        elif listed.get("condition") not in conditions or listed["reason"] != case.reason:
            yield "the hold is not listed as unavailable"


def stays_stopped(case, now):
    yield from obeyed(case, now)
    if case.stopped and now.machines_of(case.node) != {case.instance: "stopped"}:
        yield "its instance is not stopped"
    elif case.stopped and not case.future and now.state(case.node) != "SUSPENDED":
        yield "it is not SUSPENDED"


def resumed(case, now):
    yield from obeyed(case, now)
    if case.stopped and not case.future and now.state(case.node) != "ACTIVE":
        yield "`node resume` does not bring it back"


def ran_a_job(case, now):
    if not case.future and now.jobs[case.job.id] != "COMPLETED":
        yield f"a new job is {now.jobs[case.job.id]}"


def has_only_what_it_needs(case, now):
    in_service = now.state(case.node) == "ACTIVE" and not case.future
    in_service &= "POWERED_DOWN" not in now.flags(case.node)
    needed = {now.entries[case.node]["instance_id"]} if in_service else set()
    if now.machines_of(case.node).keys() != ({case.instance} if case.stopped else needed):
        yield "its instances are not those that it needs"


class Trial:
    def __init__(self, lab, folder, situations):
        self.cloud, self.situations, self.failures = Cloud(folder), situations, []
        # Neither a timer nor a breaker may tie one node's fate to another's.
        keys = {"idle_timeout": "1h", "keep_failed": "1h", "max_boot_failures": 1000}
        nodesets = {"witness": dynamic(CPU, 100, first_port=20_000)}
        for number, name in enumerate(situations, 1):
            port = 20_000 + 1000 * number
            nodesets[name] = SITUATIONS[name][0](CPU, len(UPDATES), first_port=port, **keys)
            nodesets[name]["nodes"] = ",".join(node_name(name, n) for n in range(len(UPDATES)))
        if "repairing" in nodesets:
            nodesets["repairing"]["accelerator"] = self.cloud.gpu()
        top = {"providers": self.cloud.providers, "slurm": {"poll_interval": 1}}
        site = SiteFiles(self.cloud.slurm_conf() + SITE)
        self.cluster = lab(keys=top, site=lambda _: site, **nodesets)
        self.witnesses = (f"witness-{number}" for number in itertools.count())
        self.cases = [
            Case(node_name(name, number), name, *update)
            for name in situations
            for number, update in enumerate(UPDATES)
        ]

    def read(self):
        return Reading(self.cluster, self.cloud)

    def nodes(self, *situations):
        return [case.node for case in self.cases if case.situation in situations]

    def let_the_daemon_look(self):
        """It cannot learn of a new node's registration without reading Slurm."""
        node = next(self.witnesses)
        self.cluster.update(node, "State=POWER_UP")
        self.cluster.reaches(node, "ACTIVE")

    def at_rest(self):
        """Whether the daemon looks at Slurm and changes nothing."""
        before = self.read()
        self.let_the_daemon_look()
        after = self.read()
        return all(before.facts(case.node) == after.facts(case.node) for case in self.cases)

    def reach(self, nodes, state):
        def reached():
            entries = self.cluster.ask("status")["nodes"]
            return {each["node"] for each in entries if each["state"] == state} >= set(nodes)

        until(reached, f"{nodes} to be {state}")

    def act(self, action, nodes):
        if nodes:
            self.cluster.cli("node", action, ",".join(nodes))

    def submit(self, case, *options, hold=False):
        case.job = self.cluster.sbatch("-p", case.situation, "-w", case.node, *options, hold=hold)

    def configure(self, **keys):
        for name in self.situations:
            self.cluster.edit(lambda config, name=name: config["nodesets"][name].update(keys))
        self.cluster.cli("reload")

    def arrange(self):
        self.cloud.hold(self.nodes("creating"))
        if woken := self.nodes("idle", "suspended", "failed"):
            self.cluster.update(",".join(woken), "State=POWER_UP")
        for case in self.cases:
            if case.situation in ("busy", "creating"):
                self.submit(case, "--no-requeue", hold=case.situation == "busy")
        self.reach(self.nodes(*SITUATIONS.keys() - {"unprovisioned", "creating"}), "ACTIVE")

        self.cloud.hold(self.nodes("creating", "suspending", "repairing", "deleting"))
        self.act("stop", self.nodes("suspending", "suspended"))
        self.act("repair", self.nodes("repairing"))
        self.act("delete", self.nodes("deleting"))
        machines, failing = self.cloud.machines(), self.nodes("failed")
        self.cloud.halt([id for id in machines if machines[id]["node"] in failing], "failed")
        for name in self.situations:
            self.reach(self.nodes(name), SITUATIONS[name][1])
        for case in self.cases:
            if case.situation == "busy":
                case.job.runs()
        # A hold that crosses one of the daemon's own updates is lost by chance, not by rule.
        until(self.at_rest, "the daemon to have nothing left to do")
        now = self.read()
        for case in self.cases:
            case.instance = now.entries[case.node]["instance_id"]
            case.future = case.state == "FUTURE"

    def accepts(self, case):
        reason = [f"Reason={case.reason}"] if case.reason else []
        argv = ["scontrol", "update", f"NodeName={case.node}", f"State={case.state}", *reason]
        return self.cluster.run(*argv, check=False).returncode == 0

    def restart_slurmctld(self):
        before = self.read()
        lab = self.cluster.lab
        slurmctld = psutil.Process(lab.pid(Part.SLURMCTLD))
        slurmctld.terminate()
        # With many prologs waiting, 22.05 can hang once it has saved its state.
        for stuck in psutil.wait_procs([slurmctld], timeout=10)[1]:
            stuck.kill()
        until(lambda: not lab.pid(Part.SLURMCTLD), "slurmctld to end")
        lab.start(Part.SLURMCTLD)
        after = self.read()
        for case in self.cases:
            if "FUTURE" in before.flags(case.node) - after.flags(case.node):
                case.future = False  # Slurm itself has forgotten it.
        self.let_the_daemon_look()

    def expect(self, verdict):
        """Waits until it has nothing against any node. Those that fail take no further part."""

        def faults():
            now = self.read()
            found = ((case, ", and ".join(verdict(case, now))) for case in self.cases)
            return {c.node: f"{c}: {why}. {now.describe(c.node)}" for c, why in found if why}

        with contextlib.suppress(AssertionError):  # What is left says more than the timeout.
            until(lambda: not faults() and self.at_rest() and not faults(), verdict.__name__)
        failed = faults()
        self.failures += failed.values()
        self.cases = [case for case in self.cases if case.node not in failed]


def in_turn(situations):
    """Six such labs at once would starve every other test."""
    name = "-".join(situations)
    return pytest.param(situations, id=name, marks=pytest.mark.xdist_group(name))


@pytest.mark.timeout(900)  # Each step that fails waits in vain.
@pytest.mark.parametrize("restart", [False, True], ids=["steady", "restarted"])
@pytest.mark.parametrize("situations", [in_turn(each) for each in LABS])
def test_a_node_ends_as_the_administrator_meant_it(lab, folder, situations, restart):
    trial = Trial(lab, folder, situations)
    trial.arrange()
    cluster, jobs = trial.cluster, [case.job for case in trial.cases if case.job]
    trial.cases = [case for case in trial.cases if trial.accepts(case)]
    assert {case.state for case in trial.cases} >= {*HOLDS, *POWER_DOWNS}
    trial.let_the_daemon_look()
    if restart:
        trial.restart_slurmctld()

    trial.configure(keep_failed=0)
    trial.cloud.hold([])
    for job in jobs:
        job.release()
    trial.expect(stays_stopped)
    if stopped := [case.node for case in trial.cases if case.stopped and not case.future]:
        trial.act("resume", stopped)
        trial.expect(resumed)

    # A reason that replaces ours on a node which we held makes that hold the administrator's.
    listed = trial.read().unavailable
    for case in trial.cases:
        taken_over = (
            case.situation in HELD_BY_US and listed.get(case.node, {}).get("reason") == REASON
        )
        if case.state in HOLDS or (taken_over and not case.future):
            cluster.update(case.node, "State=RESUME")
        if not case.future:
            trial.submit(case)
    trial.expect(ran_a_job)

    # A slurmd that registers on a FUTURE node leaves it without CLOUD, like one of the site's own.
    now = trial.read()
    sites_own = [c.node for c in trial.cases if not now.flags(c.node) & {"CLOUD", "FUTURE"}]
    trial.act("delete", [c.node for c in trial.cases if c.node in sites_own and not c.stopped])
    trial.configure(idle_timeout=1)  # Nodes that Slurm does not know now lose their instances.
    trial.expect(has_only_what_it_needs)
    assert not trial.failures, "\n".join([f"{len(trial.failures)} nodes:", *trial.failures])
