"""The trade-off between what is paid and how many jobs wait for a boot, as a picture."""

from collections.abc import Sequence
from pathlib import Path

from slurmhelper.errors import BadInput, Failure, how_to_install
from slurmhelper.replay.engine import Result


def check_can_plot(path: Path) -> None:
    """Before a long run."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise Failure(f"--plot needs matplotlib: {how_to_install('plot')}") from None
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise BadInput(f"--plot: expected a name that ends in .svg, .png or .pdf, not {path.name}")
    if not path.parent.is_dir():
        raise BadInput(f"--plot: there is no folder {path.parent}")


def plot(results: Sequence[Result], always_on: Result, currency: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    def paid(result: Result) -> float:
        return result.paid_node_hours if result.cost is None else result.cost

    unit = "node-hours" if always_on.cost is None else currency
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = Figure(figsize=(7, 4.2), layout="constrained")
        axes = figure.subplots()
        for each in results:
            point = paid(each), 100 * each.cold_starts / each.jobs
            axes.plot(*point, "o", color="C1" if each.idle_timeout == "auto" else "C0")
            axes.annotate(each.name, point, xytext=(6, 4), textcoords="offset points")
        axes.set_title(f"Always on: {paid(always_on):,.0f} {unit}, and no cold start")
        axes.set(xlabel=f"Paid, in {unit}", ylabel="Jobs that wait for a boot, in per cent")
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.margins(0.15)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        try:
            figure.savefig(path)
        except OSError as error:
            raise Failure(f"cannot write {path}: {error.strerror}") from None
