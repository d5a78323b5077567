"""A site's programs for the `command` provider, in one: `site_program.py FOLDER`.

Its machines are in FOLDER/machines.json, and FOLDER/mood.json says how it misbehaves.
"""

import fcntl
import json
import os
import sys
import time
from pathlib import Path


def create(machines, request, mood):
    if mood.get("refusal"):
        return {"error": {"kind": mood["refusal"], "message": "not today"}}
    errors, jobs = {}, {}
    for order in request["orders"]:
        jobs.setdefault(tuple(order["jobs"]) or order["token"], []).append(order)
    for orders in jobs.values():
        wanted = {f"{node}-{each['token'][:8]}": node for each in orders for node in each["nodes"]}
        if len(machines | wanted) > (mood.get("room") or 1000):
            errors |= {each["token"]: {"kind": "no_capacity"} for each in orders}
            continue
        for key in wanted.keys() - machines.keys():
            about = {"cluster": request["cluster"], "nodeset": request["nodeset"]}
            if not mood.get("forgets_installation"):
                about["installation"] = request["installation"]
            machines[key] = {"id": key, "node": wanted[key], "address": "127.0.0.1", **about}
            switch(machines[key], "running", mood)
    tokens = tuple(order["token"][:8] for order in request["orders"])
    return {
        "instances": [m for key, m in machines.items() if key.endswith(tokens)],
        "errors": errors,
    }


def switch(machine, status, mood):
    machine.update(status=status, held=status == "stopped")
    if mood.get("lab"):  # It runs with the daemon's environment, and its slurmd ends with the lab.
        from slurmhelper import program
        from slurmhelper.providers.local import kept

        lab, slurmd = Path(mood["lab"]), program.find("slurmd")
        keeper = kept.Kept(lab / "run" / f"host-{machine['node']}.0")
        kept.stop([keeper])
        if status == "running":
            argv = [slurmd, "-D", "-b", "-N", machine["node"], "-d", slurmd.with_name("slurmstepd")]
            log = lab / "log/hosts.log"
            keeper.start(argv, log, os.environ, not_before=time.time() + 1.1)


def main(folder):
    request, mood = json.load(sys.stdin), json.loads((folder / "mood.json").read_text())
    action, path, reply = request["action"], folder / "machines.json", {}
    machines = json.loads(path.read_text())
    if action == "create":
        reply = create(machines, request, mood)
    elif action == "list":
        reply = {"instances": list(machines.values())}
    for each in request.get("instances", ()):
        if machines.get(each["id"], {}).get("cluster") == request["cluster"]:
            switch(machines[each["id"]], "running" if action == "start" else "stopped", mood)
            if action == "delete":
                del machines[each["id"]]
    path.with_suffix(".new").write_text(json.dumps(machines))
    path.with_suffix(".new").replace(path)
    if action in mood.get("failing", ()):
        sys.exit("connection reset")
    print(json.dumps(reply))


if __name__ == "__main__":
    with open(Path(sys.argv[1]) / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        main(Path(sys.argv[1]))
