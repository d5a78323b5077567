"""Putting the rendered files together, and writing them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from slurmhelper.config.settings import Settings
from slurmhelper.errors import BadInput, Failure
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.render import cluster, launchers, lua, nodes
from slurmhelper.slurm.site import HEADER, Site

MAIN_FILE = "slurmhelper.conf"


@dataclass(frozen=True)
class Rendering:
    files: dict[str, str]  # by path below the folder
    steps: list[tuple[str, str]]  # a file of the site's, and the line to add at its end
    warnings: list[str]


def check_folder(folder: Path) -> None:
    if not re.fullmatch(r"[\w./+@~-]+", str(folder)):
        raise BadInput(
            f"Slurm's configuration cannot name the folder {str(folder)!r}: "
            "choose a path of letters, digits and . / _ - + @ ~"
        )


def render(settings: Settings, folder: Path, slurm: Capabilities, site: Site) -> Rendering:
    check_folder(folder)
    if conflicts := list(cluster.conflicts(settings, folder, slurm, site)):
        raise BadInput("\n".join(conflicts))
    gres = list(nodes.gres_lines(settings, folder))
    files = {
        MAIN_FILE: _conf(
            cluster.cluster_lines(settings, folder, slurm, site),
            nodes.node_lines(settings, site),
            nodes.partition_lines(settings),
        ),
        "gres.conf": _conf(gres),
        "job_submit.lua": lua.job_submit(settings, slurm, site),
        **{f"hooks/{k}": text for k, text in launchers.launchers(settings, slurm, site).items()},
        **dict.fromkeys(nodes.stand_in_devices(settings), ""),
    }
    steps = [("slurm.conf", f"Include {folder}/{MAIN_FILE}")]
    if gres:
        steps.append(("gres.conf", f"Include {folder}/gres.conf"))
    if cluster.needs_filter(settings):
        steps.append(("job_submit.lua", f"dofile({lua.literal(f'{folder}/job_submit.lua')})"))
    if settings.slurm.block_topology:
        files["topology.conf"] = _conf(nodes.block_lines(settings))
        steps.append(("topology.conf", f"Include {folder}/topology.conf"))
    return Rendering(files, steps, list(cluster.warnings(settings, slurm, site)))


def _conf(*sections: Iterable[str]) -> str:
    return "\n\n".join(filter(None, [HEADER, *map("\n".join, sections)])) + "\n"


def write(rendering: Rendering, folder: Path) -> None:
    try:
        for name in rendering.files:
            _check_ours(folder / name)
        for name, text in rendering.files.items():
            path = folder / name
            _make_folder(path.parent)
            # Slurm may read or run the file at any moment, so it is replaced in one step.
            draft = path.with_name(f".{path.name}.new")
            draft.write_text(text, errors="surrogateescape")
            draft.chmod(0o755 if name.startswith("hooks/") else 0o644)
            os.replace(draft, path)
    except OSError as error:
        raise Failure(f"cannot write {error.filename or folder}: {error.strerror}") from None


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)  # Whatever the umask: every Slurm client reads these files.


def _check_ours(path: Path) -> None:
    if path.exists():
        with path.open(errors="replace") as file:
            start = file.read(400)
        if start and HEADER[2:] not in start:
            raise BadInput(f"{path} is not slurmhelper's file: render into a folder of its own")
