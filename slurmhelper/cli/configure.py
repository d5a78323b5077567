"""`check`, `render` and `daemon`."""

from pathlib import Path
from typing import Annotated

import typer

from slurmhelper.cli.options import Config, settings_from
from slurmhelper.cli.terminal import count, warn

_MANY_NPU_NODES = 1000


def check(config: Config = None) -> None:
    """Validate the configuration. Needs neither Slurm nor the daemon."""
    settings = settings_from(config)
    if sum(each.size for each in settings.npu_nodesets.values()) > _MANY_NPU_NODES:
        warn(
            f"more than {_MANY_NPU_NODES:,} NPU nodes: each needs a NodeName line of its own, "
            "which slows every Slurm command"
        )
    nodes = count(sum(each.size for each in settings.nodesets.values()), "node")
    print(f"The configuration is valid: {nodes} in {count(len(settings.nodesets), 'nodeset')}.")


def render(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder for the files.")],
    slurm_conf: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The site's slurm.conf, whose values are merged in."),
    ] = None,
    slurm_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Default: the installed Slurm's.")
    ] = None,
    config: Config = None,
) -> None:
    """Write the Slurm configuration, the Lua filter and the hook launchers."""
    from slurmhelper.slurm import capabilities
    from slurmhelper.slurm.render import output
    from slurmhelper.slurm.site import Site, read_site

    settings, folder = settings_from(config), folder.absolute()
    slurm = capabilities.for_version(slurm_version) if slurm_version else capabilities.installed()
    site = read_site(slurm_conf, ours=folder / output.MAIN_FILE) if slurm_conf else Site()
    rendering = output.render(settings, folder, slurm, site)
    output.write(rendering, folder)
    for warning in rendering.warnings:
        warn(warning)
    if not slurm_conf:
        warn("without --slurm-conf, cluster-wide keys such as GresTypes replace the site's values")
    print(f"Wrote the configuration for Slurm {slurm} to {folder}.")
    print("These files lie in slurm.conf's folder. End each with its line, then restart slurmctld:")
    for name, line in rendering.steps:
        print(f"  {name + ':':16}{line}")


def daemon(config: Config = None) -> None:
    """Run the daemon. SIGHUP reloads; SIGTERM stops it and leaves instances running."""
    from slurmhelper.config.settings import locate
    from slurmhelper.daemon.main import run

    run(locate(config))


def register(app: typer.Typer) -> None:
    for command in (check, render, daemon):
        app.command()(command)
