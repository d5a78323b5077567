"""A change to one line of a site's file."""

from dataclasses import dataclass

from slurmhelper.site.reading.conf_files import Line


@dataclass(frozen=True)
class Edit:
    """`apply` makes it. `render` changes no file of the site's, so it gives the reason and fix."""

    line: Line
    replacement: str  # for the line's raw text
    reason: str
    fix: str
