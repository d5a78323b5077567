"""The configurations that a run reloads between."""

from copy import deepcopy

from slurmhelper.config.settings import Settings
from tests.simulation.cloud_model import LISTING_LAG

_MADE_FROM = {}  # by digest


def configuration(
    dynamic_cpus=3, static_npus=1, dynamic_tpus=4, cpu_provider="east", top=None, **further
):
    rules = {"cpus": 8, "memory": "1G", "idle_timeout": 40, "boot_timeout": 90, "cooldown": 30}
    rules["health"] = {"check": "check", "replace_reasons": "NHC:", "probation": 100}
    shapes = {
        "cpu": (cpu_provider, None, 1, dynamic_cpus),
        "npu": ("east", {"kind": "npu"}, static_npus, 2 - static_npus),
        "gpu": ("west", {"kind": "gpu", "count": 1}, 1, 1),
        "tpu": ("west", {"kind": "tpu", "type": "v4-16"}, 2, dynamic_tpus),
    }
    keys = ("provider", "accelerator", "static_node_count", "max_dynamic_node_count")
    nodesets = {name: rules | dict(zip(keys, shape, strict=True)) for name, shape in shapes.items()}
    nodesets["gpu"]["keep_failed"] = 30
    for name, more in further.items():
        nodesets[name] |= more
        if "capacity" in more:
            del nodesets[name]["provider"]
    provider = {"type": "local", "listing_lag": LISTING_LAG, "batch_size": 2, "poll_interval": 10}
    providers = {"east": provider, "west": provider}
    content = {"cluster": "sim", "providers": providers, "nodesets": nodesets}
    settings = Settings.model_validate(content | (top or {}))
    _MADE_FROM[settings.digest] = content | (top or {})
    return settings


def with_job_features(settings, budget):
    """The same cluster with prices, booting ahead, and a budget for the account `limited`.
    Money equals seconds on a whole node."""
    content, price = deepcopy(_MADE_FROM[settings.digest]), {"price": {"compute": 3600}}
    for name, nodeset in content["nodesets"].items():
        nodeset |= price
        if name != "tpu":
            nodeset["warm"] = nodeset.get("warm", {}) | {"boot_ahead": True}
    cost = {"accounts": {"limited": {"monthly_budget": budget}}}
    return Settings.model_validate(content | {"cost": cost})


FULL = configuration()
FEWER = configuration(dynamic_cpus=1, dynamic_tpus=2)
LESS_STATIC = configuration(static_npus=0)
MOVED = configuration(cpu_provider="west")
WARM = configuration(
    cpu={"warm": {"idle_nodes": 2}}, tpu={"warm": {"idle_nodes": 4}}, npu={"idle_timeout": "auto"}
)
OPTIONS = configuration(
    cpu={"capacity": [{"provider": "west", "max_nodes": 2}, {"provider": "east"}]},
    npu={"capacity": ["east", "west"]},
    tpu={"capacity": [{"provider": "west", "cooldown": 100}, {"provider": "east", "max_nodes": 2}]},
)
