"""job_submit.lua: the cluster's facts as a Lua table, then the filter's source."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

from slurmhelper.affinity.topology import either
from slurmhelper.config.settings import Settings
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.gate import GATE, PLACEHOLDER
from slurmhelper.slurm.render.nodes import partitions
from slurmhelper.slurm.site import HEADER, Site

_PARTS = ("request", "tpu", "npu", "filter")


def literal(value: object) -> str:
    """A Lua constant. Text stays text, whatever is in it."""
    if value is None:
        return "nil"
    if isinstance(value, bool | int):
        return str(value).lower()
    if isinstance(value, str):
        plain = range(32, 127)
        raw = value.encode(errors="surrogateescape")
        body = (chr(b) if b in plain and chr(b) not in '"\\' else f"\\{b:03}" for b in raw)
        return f'"{"".join(body)}"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"[{literal(k)}] = {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Sequence):
        return "{" + ", ".join(map(literal, value)) + "}"
    raise TypeError(f"no Lua form for {value!r}")


def job_submit(settings: Settings, slurm: Capabilities, site: Site) -> str:
    facts = {
        "tpu": {
            name: {
                "hosts": nodeset.hosts_per_group,
                "cpus": nodeset.cpus,
                "slices": [group.name for group in nodeset.groups(name)],
            }
            for name, nodeset in settings.nodesets.items()
            if nodeset.kind == "tpu" and nodeset.size
        },
        "npu": _npu_facts(settings, slurm, site) if settings.npu_nodesets else None,
        "blocks": settings.slurm.block_topology,
    }
    table = "".join(f"  {key} = {literal(value)},\n" for key, value in facts.items())
    folder = files("slurmhelper.slurm").joinpath("lua")
    parts = [folder.joinpath(f"{part}.lua").read_text() for part in _PARTS]
    return "\n".join([f"--{HEADER[1:]}", f"local cluster = {{\n{table}}}\n", *parts])


def _npu_facts(settings: Settings, slurm: Capabilities, site: Site) -> dict[str, object]:
    layouts = {name: each.npu.layout for name, each in settings.npu_nodesets.items() if each.npu}
    numbers = {name: number for number, name in enumerate(layouts, 1)}
    site_gres = ",".join(record.get("gres", "") for record in site.named("NodeName"))
    return {
        "nodesets": [
            {
                "name": name,
                "size": layout.size,
                "rings": len(layout.rings),
                "sizes": either(layout.steerable_requests),
                "takes": {
                    npus: "ring" if npus in layout.preference else "node"
                    for npus in layout.steerable_requests
                },
            }
            for name, layout in layouts.items()
        ],
        "partitions": {
            name: [numbers[each] for each in members if each in numbers]
            for name, members in partitions(settings).items()
        },
        "site_has_npus": bool(re.search(r"(^|,)npu\b", site_gres)),
        "default_ring": slurm.steers_again,
        "gate": GATE,
        "placeholder": PLACEHOLDER,
        "marker": str(settings.submit_marker),
    }
