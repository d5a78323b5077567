"""The `accelerator` section of a nodeset."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from slurmhelper.affinity.topology import TOPOLOGIES, Topology
from slurmhelper.config.document import Section, complaint
from slurmhelper.config.values import AnyCase, Name, lowered


def _known_topology(name: str) -> str:
    if name not in TOPOLOGIES:
        raise ValueError(f"expected one of {', '.join(TOPOLOGIES)}, not {name!r}")
    return name


def _device_prefix(text: str) -> str:
    if not re.fullmatch(r"/[A-Za-z0-9_./-]+", text):
        raise ValueError(f"expected a device path without its number, not {text!r}")
    return text


TopologyName = Annotated[str, AnyCase, AfterValidator(_known_topology)]
DevicePrefix = Annotated[str, AfterValidator(_device_prefix)]


class Gpu(Section):
    kind: Annotated[Literal["gpu"], AnyCase]
    count: int = Field(ge=1, le=256)
    type: Name | None = None
    device_prefix: DevicePrefix = "/dev/nvidia"


class Npu(Section):
    kind: Annotated[Literal["npu"], AnyCase]
    topology: TopologyName = "atlas-800"
    device_prefix: DevicePrefix = "/dev/davinci"

    @property
    def layout(self) -> Topology:
        return TOPOLOGIES[self.topology]


class Tpu(Section):
    kind: Annotated[Literal["tpu"], AnyCase]
    type: Annotated[str, AnyCase]

    @model_validator(mode="after")
    def _known_type(self) -> "Tpu":
        if not slice_hosts(self.type):
            raise complaint(
                ("type",), f"expected a TPU type such as v5litepod-16 or v4-32, not {self.type!r}"
            )
        return self

    @property
    def hosts(self) -> int:
        return slice_hosts(self.type)


def slice_hosts(tpu_type: str) -> int:
    """The number of hosts in a slice of this type, or 0 if there is no such type."""
    match = re.fullmatch(r"(v2|v3|v4|v5p|tpu7x|v5litepod|v6e)-([1-9][0-9]{0,4})", tpu_type)
    if not match:
        return 0
    size = int(match[2])
    if size in (1, 4, 8):
        return 1
    per_host = 4 if match[1] in ("v5litepod", "v6e") else 8
    return 0 if size % per_host else size // per_host


_KINDS: dict[object, type[Section]] = {"gpu": Gpu, "npu": Npu, "tpu": Tpu}


def _by_kind(data: Any, info: ValidationInfo) -> Any:
    if isinstance(data, Section):
        return data
    if not isinstance(data, dict):
        raise ValueError("expected a section such as {kind: gpu, count: 4}")
    model = _KINDS.get(lowered(str(data.get("kind"))))
    if model is None:
        raise complaint(("kind",), f"expected gpu, npu or tpu, not {data.get('kind')!r}")
    return model.model_validate(data, context=info.context)


Accelerator = Annotated[Gpu | Npu | Tpu, BeforeValidator(_by_kind)]
