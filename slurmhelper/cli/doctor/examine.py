"""Gathering the facts, and putting them to each check."""

import asyncio
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from slurmhelper.cli.doctor import conflicts, files, services
from slurmhelper.cli.doctor.finding import Finding, or_ok
from slurmhelper.config.settings import Log, Settings
from slurmhelper.daemon import logs
from slurmhelper.daemon.client import ask
from slurmhelper.errors import Failure
from slurmhelper.providers.registry import open_providers
from slurmhelper.slurm import capabilities
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.client import connect
from slurmhelper.slurm.render import output
from slurmhelper.slurm.site import Site, read_site

_USUAL_FOLDER = Path("/etc/slurm/slurmhelper")


@dataclass
class _Live:
    """What slurmctld says. It is empty if slurmctld does not answer."""

    settings: dict[str, str] = field(default_factory=dict)
    partitions: str = ""
    nodes: frozenset[str] = frozenset()


async def examine(settings: Settings) -> list[Finding]:
    logs.configure(Log(level="warning"))  # To standard error, and out of the report.
    found: list[Finding] = []
    health, live, user = None, _Live(), None
    try:
        health = ask(settings.socket_path, "health")
    except Failure as error:
        fix = "`systemctl enable --now slurmhelper`; `journalctl -u slurmhelper` says why it ended"
        found.append(Finding("error", "daemon", str(error), fix))
    try:
        release = capabilities.installed()
    except Failure as error:
        fix = "run this on slurmctld's machine, with a supported Slurm on PATH"
        found.append(Finding("error", "slurm", str(error), fix))
    else:
        found.append(await _ask_slurm(settings, release, health, live))
        path = _slurm_conf(settings, live)
        try:
            site = read_site(path)
            user = _user(live.settings.get("SlurmUser") or site.get("SlurmUser") or "root")
            found += _installation(settings, release, live, path, site, user)
        except Failure as error:
            fix = "correct that, or set slurm.conf in slurmhelper's configuration"
            found += [Finding("error", "rendering", line, fix) for line in str(error).splitlines()]
        if release.warning:
            fix = "upgrade slurmhelper, or try this Slurm with `slurmhelper demo` first"
            found.append(Finding("warning", "slurm", release.warning, fix))
    if user:
        found += services.socket(settings, user)
    if health:
        found += or_ok(services.daemon(health, user), "daemon", "it runs, and has no problem")
    providers = open_providers(settings).values()
    return found + await asyncio.gather(
        services.broker(settings, health),
        *(services.provider(each, health, live.settings) for each in providers),
    )


async def _ask_slurm(
    settings: Settings, release: Capabilities, health: services.Health | None, live: _Live
) -> Finding:
    try:
        slurm = await connect(settings.slurm, release)
    except Failure as error:
        return Finding("error", "slurm", str(error), "set slurm.client to auto or commands")
    client = health["slurm"]["client"] if health else slurm.name
    try:
        configuration = await slurm.configuration()
        live.partitions = await slurm.run("scontrol", "--all", "--oneliner", "show", "partition")
        live.settings = configuration
        live.nodes = frozenset(await slurm.nodes())
    except Failure as error:
        if not live.settings:  # Otherwise it has no node yet, and a later check says so.
            message = f"slurmctld does not answer the {client} back end: {error}"
            return Finding("error", "slurm", message, "start munge and slurmctld")
    finally:
        await slurm.close()
    return Finding("ok", "slurm", f"Slurm {release} answers, through the {client} back end")


def _slurm_conf(settings: Settings, live: _Live) -> Path:
    named = settings.slurm.conf or live.settings.get("SLURM_CONF") or os.environ.get("SLURM_CONF")
    return Path(named or "/etc/slurm/slurm.conf")


def _user(shown: str) -> pwd.struct_passwd:
    name = shown.partition("(")[0]
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except KeyError:
        raise Failure(f"SlurmUser is {name}, and there is no such user") from None


def _installation(
    settings: Settings,
    release: Capabilities,
    live: _Live,
    path: Path,
    site: Site,
    user: pwd.struct_passwd,
) -> Iterator[Finding]:
    conflicting = list(conflicts.conflicting(settings, live.settings, release))
    if not site.rendered:
        fix = f"run `{files.render_command(_USUAL_FOLDER, path)}`, and add the lines that it prints"
        yield Finding("error", "rendering", f"{path} does not include our configuration", fix)
        yield from conflicting if live.settings else ()
        return
    folder = _rendered_folder(site.rendered[0])
    rendering = output.render(settings, folder, release, site)
    stale = [*files.stale(rendering, folder, path), *files.overridden(rendering, site, path)]
    yield from or_ok(stale, "rendering", f"{folder} is current, and included")
    for warning in rendering.warnings:
        if warning != release.warning and not (live.settings and "bf_licenses" in warning):
            yield Finding("warning", "rendering", warning, f"edit {path}, unless you want that")
    hooks = files.hooks(rendering, folder, path, user)
    yield from or_ok(hooks, "hooks", f"{user.pw_name} can execute them")
    if live.settings:
        wanted = rendering.files[output.MAIN_FILE]
        conflicting += conflicts.not_in_force(wanted, live.settings, live.partitions)
        conflicting += conflicts.missing_nodes(settings, live.nodes)
        yield from or_ok(conflicting, "settings", "slurmctld runs with ours, and none conflicts")


def _rendered_folder(included: Path) -> Path:
    """As it was spelt for `render`, which a relative Include or a link would hide."""
    for line in included.read_text(errors="replace").splitlines():
        if line.startswith("ResumeProgram="):
            return Path(line.partition("=")[2]).parent.parent
    return included.parent
