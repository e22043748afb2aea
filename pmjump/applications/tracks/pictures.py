"""One picture of a tracking."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from pmjump.applications.tracks.track import Tracking
from pmjump.io.figures import write_figure

_Z_90 = 1.645
_MOST_NAMED = 12


def write_picture(path: Path, result: Tracking, title: str) -> None:
    beams = result.beams
    types = result.types
    present = result.posterior["posterior"]["present"].to_numpy()
    steps = present.shape[-1]
    powers, gains = beams.given(np.zeros((0, steps, 2)), np.zeros((0, steps)), np.ones(beams.y.shape[1]))
    # A few steps together, or a faint target is lost among the noise's peaks.
    power = 10 * np.log10(ndimage.uniform_filter1d(powers / gains / beams.y.shape[2], 3, axis=0) + 1e-3)
    sides = np.column_stack([beams.low, beams.low + beams.cell * beams.shape])
    figure = Figure(figsize=(14, 7.5), layout="constrained")
    panels = figure.subplot_mosaic([["sky", "u"], ["sky", "v"], ["types" if types.size else "sky", "count"]])
    shown = panels["sky"].imshow(power.max(axis=0).T, extent=tuple(sides.ravel()), origin="lower", cmap="gray_r")
    figure.colorbar(shown, shrink=0.6, label="greatest beam power (dB above the mean at an element)")
    panels["sky"].set(xlabel="u (east)", ylabel="v (north)")
    for axis, name in enumerate("uv"):
        least, most = sides[axis]
        extent = (-0.5, steps - 0.5, least, most)
        panels[name].imshow(power.max(axis=2 - axis).T, extent=extent, origin="lower", cmap="gray_r", aspect="auto")
        panels[name].set(ylabel=name)
    for number, (name, rows) in enumerate(result.tracks.groupby("track")):
        colour = f"C{number % 7}"
        panels["sky"].plot(rows["u"], rows["v"], "o-", color=colour, markevery=[0], label=f"track {name}")
        for side in "uv":
            reach = _Z_90 * rows[f"{side}_sd"]
            panels[side].plot(rows["step"], rows[side], "." if len(rows) == 1 else "-", color=colour, linewidth=1)
            panels[side].fill_between(
                rows["step"], rows[side] - reach, rows[side] + reach, color=colour, alpha=0.4, lw=0
            )
    count = result.tracks["track"].nunique()
    if 0 < count <= _MOST_NAMED:
        panels["sky"].legend(title="from the dot")
    edges = np.arange(steps + 1) - 0.5
    low, high = np.quantile(present, [0.05, 0.95], axis=(0, 1), method="nearest")
    panels["count"].stairs(high, edges, baseline=low, fill=True, color="0.8", label="90% interval")
    panels["count"].stairs(present.mean(axis=(0, 1)), edges, baseline=None, color="k", label="mean")
    panels["count"].set(xlabel="step", ylabel="targets present", xlim=edges[[0, -1]], ylim=(-0.1, high.max() + 1))
    panels["count"].yaxis.set_major_locator(MaxNLocator(integer=True))
    panels["count"].legend(ncols=2, loc="upper right")
    if types.size:
        types.plot.barh(ax=panels["types"], stacked=True, xlabel="probability of each type", xlim=(0, 1), cmap="Set2")
    figure.suptitle(f"{title}: {count} {'track' if count == 1 else 'tracks'}", parse_math=False)
    write_figure(path, figure)
