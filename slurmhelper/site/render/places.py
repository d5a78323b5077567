"""Where the rendered files go."""

import re
from dataclasses import dataclass
from pathlib import Path

from slurmhelper.errors import BadInput
from slurmhelper.site.reading.conf_files import split_lines
from slurmhelper.site.reading.site import OUR_FILES, Site

NODE_PROGRAMS = "slurmhelper-node.conf"


@dataclass(frozen=True)
class Places:
    folder: Path  # for the hooks and the Lua filter
    # slurm.conf's folder, if our .conf files lie there. Configless sends nodes no other files.
    beside: Path | None = None

    def hook(self, name: str) -> Path:
        return self.folder / "hooks" / name

    @property
    def filter(self) -> Path:
        return self.folder / "job_submit.lua"

    @property
    def node_programs(self) -> Path:
        return (self.beside or self.folder) / NODE_PROGRAMS

    def part_of(self, name: str) -> Path:
        """Our part of the site's slurm.conf, gres.conf or topology.conf."""
        return (self.beside or self.folder) / OUR_FILES[name]

    def include(self, name: str) -> str:
        return f"Include {self.part_of(name).name if self.beside else self.part_of(name)}"


def check_folder(folder: Path) -> None:
    if not re.fullmatch(r"[\w./+@~-]+", str(folder)):
        raise BadInput(
            f"Slurm's configuration cannot name the folder {str(folder)!r}: "
            "choose a path of letters, digits and . / _ - + @ ~"
        )


def installed_file(site: Site) -> Path | None:
    """Our part of slurm.conf, if the site includes one."""
    return next((site.rendered[line] for line in site.includes("slurm.conf")), None)


def _installed_keys(site: Site) -> dict[str, str]:
    path = installed_file(site)
    lines = split_lines(path, site.texts.get(path, "")) if path else ()
    return {key: value for line in lines for key, value in line.pairs.items()}


def installed_places(site: Site) -> Places | None:
    """Finds where the last `render` or `apply` put our files, from the site's Include."""
    path, resume = installed_file(site), _installed_keys(site).get("resumeprogram")
    if not path or not resume:
        return None
    folder = Path(resume).parent.parent
    if folder.resolve() == path.parent.resolve():
        return Places(folder)
    return Places(folder, site.file("slurm.conf").parent)
