"""The paper's Figures 2 and 3, drawn from measured rates."""

import os

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmr.bench.paper import Experiments
from fastmr.bench.trials import Trial

COLOURS = {"input": "#1f6fb4", "shuffle": "#2a9d6f", "output": "#d9822b"}
MOST_POINTS = 80


def draw(found: Experiments, folder: str) -> list[str]:
    """Write both figures into `folder`, and return their paths."""
    paths = [os.path.join(folder, f"figure-{number}.png") for number in (2, 3)]
    _scan_rate(found.grep).savefig(paths[0], dpi=110)
    _sort_rates([found.normal, found.no_backups, found.killed]).savefig(paths[1], dpi=110)
    return paths


def _scan_rate(grep: Trial) -> Figure:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    figure.suptitle("Figure 2: the rate at which grep scans its input")
    axes = figure.add_subplot(xlabel="Seconds", ylabel="Input (MB/s)")
    _plot(axes, grep, "input", grep.seconds)
    _mark(axes, grep.seconds, "done")
    return figure


def _sort_rates(sorts: list[Trial]) -> Figure:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    figure.suptitle("Figure 3: data rates in three runs of the sort, with the same stragglers")
    grid = figure.subplots(len(COLOURS), len(sorts), sharex=True, sharey="row")
    titles = ["(a) Normal", "(b) No backup tasks", "(c) Workers killed"]
    for column, trial, title in zip(grid.T, sorts, titles, strict=True):
        for axes, flow in zip(column, COLOURS, strict=True):
            _plot(axes, trial, flow, max(sort.seconds for sort in sorts))
            axes.set(xlabel="Seconds", ylabel=f"{flow.title()} (MB/s)")
            axes.label_outer()
        column[0].set_title(f"{title}: {trial.seconds:.1f} s")
        _mark(column[0], trial.seconds, "done")
        if trial.deaths:
            _mark(column[0], trial.deaths[0], "killed", "#c0392b")
    return figure


def _plot(axes: Axes, trial: Trial, flow: str, longest: float) -> None:
    """One series, in intervals of about the same width for every trial of a figure."""
    rates = getattr(trial.rates, flow)
    merged = max(round(longest / MOST_POINTS / trial.rates.step), 1)
    values = [sum(rates[at : at + merged]) / merged / 1e6 for at in range(0, len(rates), merged)]
    edges = [index * merged * trial.rates.step for index in range(len(values) + 1)]
    axes.stairs(values, edges, fill=True, color=COLOURS[flow])
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xlim(0, 1.1 * longest)
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)


def _mark(axes: Axes, seconds: float, label: str, colour: str = "#555555") -> None:
    axes.axvline(seconds, color=colour, linestyle="--", linewidth=1, zorder=0)
    axes.text(seconds, 0.99, f" {label}", transform=axes.get_xaxis_transform(), color=colour, va="top")
