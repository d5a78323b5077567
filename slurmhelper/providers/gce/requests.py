"""The bodies of the requests that create instances and slices."""

from slurmhelper.config.accelerators import Tpu
from slurmhelper.config.nodeset import Nodeset
from slurmhelper.providers.cloud.ledger import Launch
from slurmhelper.providers.gce.names import NODES, node_in
from slurmhelper.providers.gce.options import GceSettings
from slurmhelper.providers.web import Json

_MODELS = {"spot": "SPOT", "flex-start": "FLEX_START", "reserved": "RESERVATION_BOUND"}


def template_path(options: GceSettings) -> str:
    path = options.template or ""
    if "/" not in path:
        path = f"global/instanceTemplates/{path}"
    return path if path.startswith("projects/") else f"projects/{options.project}/{path}"


def bulk_insert(
    options: GceSettings,
    nodeset: Nodeset,
    launch: Launch,
    nodes: dict[str, str],
    labels: dict[str, str],
    template: Json,
) -> Json:
    """`nodes` is by instance name. What we add to is sent whole, so the template loses nothing."""
    properties: Json = {"labels": template.get("labels", {}) | labels}
    if scheduling := _scheduling(options, nodeset):
        properties["scheduling"] = template.get("scheduling", {}) | scheduling
    if options.reservation:
        properties["reservationAffinity"] = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [options.reservation],
        }
    elif options.provisioning == "flex-start":
        properties["reservationAffinity"] = {"consumeReservationType": "NO_RESERVATION"}
    if aliases := "".join(f"{name} {node}\n" for name, node in nodes.items() if not node_in(name)):
        items = [
            each for each in template.get("metadata", {}).get("items", ()) if each["key"] != NODES
        ]
        properties["metadata"] = {"items": [*items, {"key": NODES, "value": aliases}]}
    return {
        "count": str(len(nodes)),
        "minCount": str(len(nodes) if launch.whole else 1),
        "sourceInstanceTemplate": template_path(options),
        "instanceProperties": properties,
        "perInstanceProperties": {name: {} for name in nodes},
    }


def _scheduling(options: GceSettings, nodeset: Nodeset) -> Json:
    scheduling: Json = {}
    if duration := nodeset.max_run_duration:
        scheduling["maxRunDuration"] = {"seconds": str(int(duration))}
        scheduling["instanceTerminationAction"] = "DELETE"
    if model := _MODELS.get(options.provisioning):
        scheduling |= {
            "provisioningModel": model,
            "onHostMaintenance": "TERMINATE",
            "instanceTerminationAction": "DELETE",
        }
    if options.provisioning == "spot":
        scheduling["instanceTerminationAction"] = options.preemption_action.upper()
        scheduling["automaticRestart"] = False
    return scheduling


def tpu_node(
    options: GceSettings, nodeset: Nodeset, launch: Launch, labels: dict[str, str], script: str
) -> Json:
    tpu, accelerator = options.tpu, nodeset.accelerator
    assert tpu
    assert isinstance(accelerator, Tpu)
    network = {"network": tpu.network, "subnetwork": tpu.subnetwork}
    ours = {"startup-script": script, NODES: " ".join(launch.nodes)}
    return {
        "acceleratorType": accelerator.type,
        "runtimeVersion": tpu.runtime_version,
        "labels": labels,
        "metadata": (tpu.metadata or {}) | ours,
        "tags": tpu.network_tags,
        "networkConfig": {key: value for key, value in network.items() if value}
        | {"enableExternalIps": tpu.external_ips},
        "schedulingConfig": {
            "spot": options.provisioning == "spot",
            "reserved": options.provisioning == "reserved",
        },
        **({"serviceAccount": {"email": tpu.service_account}} if tpu.service_account else {}),
    }
