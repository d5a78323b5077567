"""Checks of the rendered files: that they are current, included, and open to SlurmUser."""

import os
import pwd
import re
from collections.abc import Iterator
from pathlib import Path

from slurmhelper.cli.doctor.finding import Finding
from slurmhelper.slurm.render.output import MAIN_FILE, Rendering
from slurmhelper.slurm.site import Site

_LOADING = re.compile(r"""(?im)^\s*(?:include\s+|dofile\s*\(?\s*["'])([^\s"']+)""")


def stale(rendering: Rendering, folder: Path, slurm_conf: Path) -> Iterator[Finding]:
    differing = [name for name, text in rendering.files.items() if _text(folder / name) != text]
    if differing:
        yield Finding(
            "error",
            "rendering",
            f"missing or out of date in {folder}: {', '.join(differing[:8])}",
            f"run `{render_command(folder, slurm_conf)}`, then restart slurmctld",
        )
    for name, line in rendering.steps:
        path = slurm_conf.with_name(name)
        # slurm.conf has been parsed already, and may reach our file through another.
        if name != "slurm.conf" and not _loads(path, folder / name):
            fix = f"end it with the line `{line}`, then restart slurmctld"
            yield Finding("error", "rendering", f"{path} does not load our part", fix)


def overridden(rendering: Rendering, site: Site, slurm_conf: Path) -> Iterator[Finding]:
    for key in re.findall(r"(?m)^\w+(?==)", rendering.files[MAIN_FILE]):
        if key.lower() in site.late:
            message = f"{slurm_conf} sets {key} after our Include, which can undo our value"
            fix = "move the Include to the end, render again, and restart slurmctld"
            yield Finding("error", "rendering", message, fix)


def _loads(theirs: Path, ours: Path) -> bool:
    if theirs.resolve() == ours.resolve():
        return True
    named = _LOADING.findall(_text(theirs) or "")
    return any((theirs.parent / each).resolve() == ours.resolve() for each in named)


def render_command(folder: Path, slurm_conf: Path) -> str:
    return f"slurmhelper render {folder} --slurm-conf {slurm_conf}"


def hooks(
    rendering: Rendering, folder: Path, slurm_conf: Path, user: pwd.struct_passwd
) -> Iterator[Finding]:
    for path in (folder / name for name in rendering.files if name.startswith("hooks/")):
        if (text := _text(path)) is None and not os.path.lexists(path):
            fix = f"run `{render_command(folder, slurm_conf)}`"
            yield Finding("error", "hooks", f"{path} is missing", fix)
            continue
        interpreter = (text or "").partition("\n")[0].removeprefix("#!").split()[:1]
        for program in [path, *(Path(each) for each in interpreter if each.startswith("/"))]:
            if not os.path.exists(program):
                fix = f"run `{render_command(folder, slurm_conf)}`"
                yield Finding("error", "hooks", f"{path} needs {program}, which is missing", fix)
            elif barrier := obstacle(program, user, os.R_OK | os.X_OK):
                message = f"{user.pw_name} cannot execute {program}"
                yield Finding("error", "hooks", message, f"chmod a+rx {barrier}")
        if os.path.exists(path) and os.statvfs(path).f_flag & os.ST_NOEXEC:
            message = f"{path} is on a file system that is mounted noexec"
            yield Finding("error", "hooks", message, "render into another folder")


def obstacle(path: Path, user: pwd.struct_passwd, wanted: int) -> Path | None:
    """The file or folder whose mode keeps the user from the path. ACLs are not read."""
    groups, path = os.getgrouplist(user.pw_name, user.pw_gid), path.resolve()
    for each, bits in [*((parent, os.X_OK) for parent in reversed(path.parents)), (path, wanted)]:
        try:
            found = each.stat()
        except OSError:
            return each
        if user.pw_uid == 0:  # Root needs only that someone may execute a file.
            allowed = not bits & os.X_OK or each.is_dir() or bool(found.st_mode & 0o111)
        else:
            shift = 6 if found.st_uid == user.pw_uid else 3 if found.st_gid in groups else 0
            allowed = found.st_mode >> shift & bits == bits
        if not allowed:
            return each
    return None


def _text(path: Path) -> str | None:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return None
