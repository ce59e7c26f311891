"""Plots of predicted and measured values: the paper's two figures, and error against k."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image

from tests.limit_laws import Case

_TITLES = {
    "euclidean": "Squared Euclidean",
    "kl": "Kullback-Leibler",
    "norm_like": "Norm-like, α = 3",
}
_COLORS = {"euclidean": "#0072b2", "kl": "#d55e00", "norm_like": "#009e73"}
_MARKERS = {"euclidean": "o", "kl": "s", "norm_like": "^"}
_DOTS_PER_INCH = 90


def save_figures(
    centers: dict[Case, np.ndarray], errors: dict[Case, dict[int, float]], output_directory: Path
) -> None:
    """Write the three figures to `output_directory` as palette PNG files."""
    output_directory.mkdir(parents=True, exist_ok=True)
    centers_1d, centers_2d = (
        {
            case: case_centers
            for case, case_centers in centers.items()
            if case.dimension == dimension
        }
        for dimension in (1, 2)
    )
    figures = {
        "centers-on-a-line": _plot_centers_1d(centers_1d),
        "centers-in-a-square": _plot_centers_2d(centers_2d),
        "error-against-k": _plot_error_by_k(errors),
    }
    for name, figure in figures.items():
        path = output_directory / f"{name}.png"
        figure.savefig(path, dpi=_DOTS_PER_INCH)
        Image.open(path).convert("RGB").quantize(255).save(path, optimize=True)


def _plot_centers_1d(centers: dict[Case, np.ndarray]) -> Figure:
    """Plot each case's histogram of centers, of shape (k, 1), with the density of Theorem 2."""
    figure = Figure((10, 3.4), layout="constrained")
    z = np.linspace(0.002, 1, 500)
    for axes, (case, case_centers) in zip(
        figure.subplots(1, 3, sharey=True), centers.items(), strict=True
    ):
        axes.hist(
            case_centers[:, 0],
            9,
            (0, 1),
            density=True,
            color="#a9cce3",
            ec="white",
            label="measured",
        )
        axes.plot(
            case_centers[:, 0],
            np.full(len(case_centers), 0.08),
            "|",
            color="#1b4f72",
            label="the centers",
        )
        axes.plot(z, case.marginal_density(z), color="black", label="Theorem 2")
        axes.set(title=_TITLES[case.distance], xlabel="z", xlim=(0, 1), ylim=(0, 2.6))
    figure.axes[0].set_ylabel("density of centers")
    figure.axes[0].legend(frameon=False)
    return figure


def _plot_centers_2d(centers: dict[Case, np.ndarray]) -> Figure:
    """Plot each case's centers, of shape (k, 2), over the predicted density, and marginal CDFs."""
    figure = Figure((10, 6.2), layout="constrained")
    axes_grid = figure.subplots(2, 3, height_ratios=(5, 3))
    z = np.linspace(0.002, 1, 300)
    for (density_axes, cdf_axes), (case, case_centers) in zip(
        axes_grid.T, centers.items(), strict=True
    ):
        marginal = case.marginal_density(z)
        density = np.outer(marginal, marginal)
        mesh = density_axes.pcolormesh(z, z, density, cmap="RdBu_r", norm=LogNorm(1 / 4, 4))
        density_axes.plot(*case_centers.T, "o", color="black", markersize=3.5)
        density_axes.set(title=_TITLES[case.distance], xlabel="z₁", xlim=(0, 1), ylim=(0, 1))
        density_axes.set_box_aspect(1)
        for column, name in zip(case_centers.T, ("z₁", "z₂"), strict=True):
            cdf_axes.ecdf(column, label=f"measured, {name}", linewidth=1.2)
        cdf_axes.plot(z, case.marginal_cdf(z), color="black", linewidth=1, label="Theorem 2")
        cdf_axes.set(xlabel="z", xlim=(0, 1))
    colorbar = figure.colorbar(mesh, ax=axes_grid[0], label="density by Theorem 2", shrink=0.9)
    colorbar.set_ticks([0.25, 0.5, 1, 2, 4], labels=["¼", "½", "1", "2", "4"])
    colorbar.minorticks_off()
    axes_grid[0, 0].set_ylabel("z₂")
    axes_grid[1, 0].set_ylabel("share of centers below z")
    axes_grid[1, 0].legend(frameon=False)
    return figure


def _plot_error_by_k(errors: dict[Case, dict[int, float]]) -> Figure:
    """Plot the measured error per row against k on log-log axes, with Theorem 1's prediction."""
    figure = Figure((10, 3.8), layout="constrained")
    subplots = figure.subplots(1, 2)
    for case, errors_by_k in errors.items():
        axes, k_values, distance = (
            subplots[case.dimension - 1],
            np.array(list(errors_by_k)),
            case.distance,
        )
        axes.loglog(k_values, case.error(k_values), color=_COLORS[distance], linewidth=1)
        measured_errors = list(errors_by_k.values())
        axes.plot(
            k_values,
            measured_errors,
            _MARKERS[distance],
            color=_COLORS[distance],
            label=_TITLES[distance],
        )
        axes.set(title=f"d = {case.dimension}: slope −{-case.rate:g}", xlabel="k")
        axes.set_xticks(k_values, map(str, k_values))
        axes.set_xticks([], minor=True)
    subplots[0].set_ylabel("error per row")
    subplots[0].legend(title="Lines: Theorem 1. Marks: measured", frameon=False)
    return figure
