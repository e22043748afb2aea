"""Each command: one call of the library, and what to tell the user."""

from pathlib import Path
from typing import Any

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
