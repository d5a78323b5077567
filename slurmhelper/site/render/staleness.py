"""Whether our files still fit the site's, some of whose values they repeat."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from slurmhelper.config.settings import Settings
from slurmhelper.model.capabilities import Capabilities
from slurmhelper.site.reading.conf_files import read_text
from slurmhelper.site.reading.site import HEADER, Site, is_ours
from slurmhelper.site.render import output
from slurmhelper.site.render.partitions import work_alike
from slurmhelper.site.render.places import installed_places


def checksum(texts: Iterable[str | None]) -> str:
    """The text of the file in which `apply` notes what the site's files were."""
    theirs = sorted(text for text in texts if text and not is_ours(text))
    return f"{HEADER}\n{hashlib.sha256(ascii(theirs).encode()).hexdigest()}\n"


def since_last_rendering(settings: Settings, slurm: Capabilities, site: Site) -> str | None:
    """What a later edit of the site's files has left undone, with the remedy."""
    if not (places := installed_places(site)):
        return None
    if _text(places.folder / "checksum") == checksum(site.texts.values()):
        return None
    rendering = output.render(settings, places, slurm, site)
    # Only the prologs among the hooks repeat a value of the site's.
    repeating = (p for p in rendering.files if p.suffix == ".conf" or p.name.endswith("prolog"))
    found = [
        *(each.message for each in rendering.findings if each.level == "error"),
        *(each.reason for each in rendering.edits),
        *(
            f"{p} no longer fits it"
            for p in repeating
            if not work_alike(_text(p), rendering.files[p])
        ),
    ]
    command = "apply" if places.beside else f"render {places.folder}"
    return (
        f"{site.path} has changed, and {found[0]}: run `slurmhelper {command}`" if found else None
    )


def _text(path: Path) -> str:
    return read_text(path) if os.path.exists(path) else ""
