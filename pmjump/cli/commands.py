"""Each command: one call of the library, and what to tell the user."""

from pathlib import Path
from typing import Any

import numpy as np

import pmjump as pj
from pmjump.applications.micrographs.batch import Batch, train_folder
from pmjump.applications.micrographs.demo import SIMULATED_COUNT
from pmjump.applications.micrographs.membrane_batch import trace_files, train_membrane_folder
from pmjump.applications.micrographs.results import ResultFolder
from pmjump.cli.display import Display


def demo(display: Display, out: Path, seed: int) -> None:
    truth = {"simulated": SIMULATED_COUNT, "coins": 24}
    for name, result in pj.demo(out, seed=seed, progress=display.progress).items():
        display.say(f"{name}: {result.headline}; there are {truth[name]}")
    display.say(f"The outlines are drawn in {out / '*_overlay.png'}")


def train(display: Display, folder: Path, out: Path, membranes: bool, **options: Any) -> None:
    if membranes:
        if options.pop("texture") != "network" or options.pop("pixel_size"):
            raise ValueError("--membranes takes neither --texture nor --pixel-size.")
        (used, unlabelled), purpose = (
            train_membrane_folder(folder, out, progress=display.progress, **options),
            "membranes",
        )
    else:
        model, used, unlabelled = train_folder(folder, out, progress=display.progress, **options)
        purpose = f"objects about {2 * model.template.radius / model.zoom:.0f} pixels wide"
    if unlabelled:
        display.say(f"Passed over, for having no labels: {', '.join(path.name for path in unlabelled)}")
    display.say(f"Wrote {out}, from {len(used)} images, for {purpose}")


def trace(display: Display, images: list[Path], out: Path, model: Path, **options: Any) -> None:
    for name, result in trace_files(images, out, pj.MembraneModel.load(model), progress=display.progress, **options):
        display.say(f"{name}: {result.lengths.mean():.0f} pixels of membrane")
    display.say(f"The results are in {out}")


def segment(
    display: Display, images: list[Path], out: Path, model: Path | None, overwrite: bool, **options: Any
) -> None:
    reading = {name: options.pop(name) for name in ("channel", "pixel_size", "animate")}
    batch = Batch(images, ResultFolder(out, overwrite), pj.MicrographModel.load(model) if model else None, **reading)
    for name, result in batch.run(display.progress, **options):
        display.say(f"{name}: {result.headline}")
    display.say(f"The results are in {out}")


def register(
    display: Display,
    template: Path,
    labels: Path | None,
    stratum: list[list[Path]],
    with_channel: list[list[Path]],
    draws: int | None,
    seed: int,
    **files: Any,
) -> None:
    from pmjump.applications.anatomy.cohort import Cohort

    if any(len(given) != 1 + bool(labels) for given in stratum):
        raise ValueError("Each --stratum takes a template, and its labels if and only if --labels is given.")
    strata = [(template, labels), *((given[0], given[1] if labels else None) for given in stratum)]
    for name, result in Cohort(strata, channels=with_channel, **files).run(display.progress, draws=draws, seed=seed):
        error = f", to within about {np.median(result.uncertainty):.2g} at a typical point" if result.spread else ""
        display.say(f"{name}: matched by {strata[result.template][0].name}{error}")
        for note in result.notes:
            display.say(f"{name}: {note}")
    display.say(f"The results are in {files['out']}; start with overview.png")


def track(display: Display, file: Path, out: Path, speed: float, mesh: list[Path], **options: Any) -> None:
    from pmjump.applications.tracks.files import track_file

    motion = pj.SmoothMotion().at_speed(speed)
    result = track_file(file, out, meshes=mesh, motion=motion, progress=display.progress, **options)
    for number, rows in result.tracks.groupby("track"):
        kind = result.types.loc[number]
        named = f", {kind.idxmax()} with probability {kind.max():.2f}" if len(kind) else ""
        display.say(
            f"track {number}: steps {rows['step'].min()} to {rows['step'].max()}, {rows['snr_db'].mean():.0f} dB{named}"
        )
    display.say(f"{'No track was found. ' * result.tracks.empty}The results are in {out}; start with tracks.png")
