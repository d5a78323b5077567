"""Where `apply` puts the keys that the site can set too, so that a later edit of theirs counts.

Slurm keeps only a key's last value. A copy of the site's value in our last file would outlive their
next edit. So our items go on the site's own line, and where there is none, in a file that Slurm
reads before all of the site's lines.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from slurmhelper.site.reading.conf_files import Line
from slurmhelper.site.reading.site import ADDED, Site
from slurmhelper.site.render.edit import Edit

_SHARED = {
    *("SlurmctldParameters", "PrivateData", "SuspendExcNodes", "GresTypes", "DebugFlags"),
    *("AccountingStorageTRES", "JobSubmitPlugins", "Licenses", "ResumeRate", "SuspendRate"),
}


@dataclass
class Placement:
    first: list[str] = field(default_factory=list)  # lines of our first file
    last: list[str] = field(default_factory=list)  # and of our last
    edits: list[Edit] = field(default_factory=list)


def place(lines: Iterable[str], site: Site) -> Placement:
    """`lines` have the site's values, followed by ours."""
    found, additions = Placement(), {}
    theirs = {key: line for line in site.lines.get("slurm.conf", ()) for key in line.pairs}
    for text in lines:
        key, _, value = text.partition("=")
        line, before = theirs.get(key.lower()), f"{site.get(key)},"
        if key in _SHARED and not line:
            found.first.append(text)
        elif key in _SHARED and line and _is_plain(line) and value.startswith(before):
            additions[line] = value.removeprefix(before)
        else:
            found.last.append(text)
    for line in site.lines.get("slurm.conf", ()):
        items = additions.get(line, "")
        if (items or ADDED in line.raw) and (raw := _with_items(line, items)) != line.raw:
            lack = f"lacks {items}" if items else "has items of ours that it no longer needs"
            reason = f"{line.text.partition('=')[0].strip()} in {line.path} {lack}"
            found.edits.append(Edit(line, raw, reason, f"make it `{raw.strip()}`"))
    return found


def _is_plain(line: Line) -> bool:
    """One key on one line, so that a comment can say what we have added."""
    return len(line.pairs) == 1 and "\n" not in line.raw.rstrip() and "\\" not in line.raw


def _with_items(line: Line, items: str) -> str:
    body = line.raw.rstrip("\r\n")
    value = line.pairs[line.key] + (f",{items}" if items else "")
    own = re.sub(
        r'(=\s*"?)[^\s"#]*', lambda found: found[1] + value, body.partition(ADDED)[0], count=1
    )
    return own + (f"{ADDED}{items}" if items else "") + line.raw[len(body) :]
