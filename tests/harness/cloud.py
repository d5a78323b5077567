"""A platform for the `command` provider, whose machines are slurmds of the lab.

Unlike the `local` one, it can be held in the middle of an operation, refuse a call, and go on
listing a machine whose slurmd is gone. The daemon runs this file as its program.
"""

import contextlib
import fcntl
import json
import os
import sys
import time
from pathlib import Path

from slurmhelper.providers.local import kept

_ENTERED = {"stop": "stopping", "start": "starting", "repair": "repairing", "delete": "deleting"}


class Cloud:
    def __init__(self, folder):
        """`folder` is the fixture's, in which the test's first lab will be."""
        self._folder = folder

    @property
    def providers(self):
        argv = (sys.executable, __file__, str(self._folder))
        calls = {call: list(argv) for call in ("create", "list", *_ENTERED)}
        return {"site": {"type": "command", "poll_interval": 1, "listing_lag": 0} | calls}

    def slurm_conf(self):
        """Lines that make each slurmd register some seconds after its boot, as on a real machine.

        Slurm works the boot time out anew at each registration, and can be a second late. Without
        the gap, that is after the node's last response, and it is "unexpectedly rebooted".
        """
        booting = self._folder / "booting"
        booting.write_text("#!/bin/sh\nexec /bin/sleep 3\n")
        booting.chmod(0o755)
        return f"HealthCheckProgram={booting}\nHealthCheckInterval=65000\n"

    def gpu(self):
        """slurmd wants a file for each device."""
        (self._folder / "gpu0").touch()
        return {"kind": "gpu", "count": 1, "device_prefix": str(self._folder / "gpu")}

    def machines(self):
        with self._state() as state:
            return state["machines"]

    def hold(self, nodes):
        """Only these nodes' machines stay starting, stopping, repairing or deleting."""
        with self._state() as state:
            state["slow"] = list(nodes)

    def refuse(self, action, message):
        with self._state() as state:
            state["refusals"][action] = message

    def halt(self, ids, status):
        """Ends their slurmds. With `starting`, new ones follow."""
        with self._state() as state:
            self._halt(state["machines"], ids, status)

    def cut_power(self, ids):
        """They are listed as stopped, and not by us."""
        with self._state() as state:
            self._halt(state["machines"], ids, "stopped")
            for id in ids:
                state["machines"][id]["held"] = False

    def answer(self, asked):
        with self._state() as state:
            machines, action = state["machines"], asked["action"]
            if message := state["refusals"].get(action):
                return {"error": {"kind": "invalid_request", "message": message}}
            orders = asked.get("orders", ())
            made = {f"{n}-{order['token']}": n for order in orders for n in order["nodes"]}
            for id, node in made.items():
                machines.setdefault(id, {"id": id, "node": node, "status": "starting"})
            ids = [each["id"] for each in asked.get("instances", ()) if each["id"] in machines]
            if action == "start":
                ids = [id for id in ids if machines[id]["status"] == "stopped"]
            if ids:
                self._halt(machines, ids, _ENTERED[action])
            for machine in list(machines.values()):
                if machine["node"] not in state["slow"]:
                    self._advance(machines, machine)
            shown = [machines[id] for id in (machines if action == "list" else made)]
        stopped = ("stopping", "stopped")
        return {
            "instances": [{"cluster": "test", "held": m["status"] in stopped} | m for m in shown]
        }

    def _advance(self, machines, machine):
        if machine["status"] == "deleting":
            del machines[machine["id"]]
        elif machine["status"] == "stopping":
            machine["status"] = "stopped"
        elif machine["status"] in ("starting", "repairing"):
            from slurmhelper import program  # Its asyncio would double the cost of each listing.

            slurmd = program.find("slurmd")
            argv = [slurmd, "-D", "-b", "-N", machine["node"], "-d", slurmd.with_name("slurmstepd")]
            log = self._folder / "lab0/log/hosts.log"
            keeper = self._keeper(machine["id"])
            if not keeper.alive:  # The daemon may have killed an earlier call halfway.
                # Slurm ignores a slurmd that seems to have booted before it was asked for.
                keeper.start(argv, log, os.environ, not_before=time.time() + 1.1)
            machine["status"] = "running"

    def _halt(self, machines, ids, status):
        kept.stop(map(self._keeper, ids))
        for id in ids:
            machines[id]["status"] = status

    def _keeper(self, id):
        return kept.Kept(self._folder / f"lab0/run/host-{id}.0")  # There, it ends with the lab.

    @contextlib.contextmanager
    def _state(self):
        path, draft = self._folder / "cloud.json", self._folder / "cloud.draft"
        with (self._folder / "cloud.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            empty = {"machines": {}, "slow": [], "refusals": {}}
            state = json.loads(path.read_text()) if path.exists() else empty
            yield state
            draft.write_text(json.dumps(state))
            draft.replace(path)


if __name__ == "__main__":
    print(json.dumps(Cloud(Path(sys.argv[1])).answer(json.load(sys.stdin))))
