"""job_submit.lua: the cluster's facts as a Lua table, then the filter's source."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

from slurmhelper.config.settings import Settings
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.site import HEADER

_PARTS = ("request", "tpu", "filter")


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


def job_submit(settings: Settings, slurm: Capabilities) -> str:
    facts = {
        "tpu": {
            name: {
                "hosts": nodeset.hosts_per_group,
                "slices": [group.name for group in nodeset.groups(name)],
            }
            for name, nodeset in settings.nodesets.items()
            if nodeset.kind == "tpu" and nodeset.size
        },
        "blocks": settings.slurm.block_topology,
    }
    table = "".join(f"  {key} = {literal(value)},\n" for key, value in facts.items())
    folder = files("slurmhelper.slurm").joinpath("lua")
    parts = [folder.joinpath(f"{part}.lua").read_text() for part in _PARTS]
    return "\n".join([f"--{HEADER[1:]}", f"local cluster = {{\n{table}}}\n", *parts])
