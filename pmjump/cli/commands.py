"""Each command: one call of the library, and what to tell the user."""

from pathlib import Path
from typing import Any

import pmjump as pj
from pmjump.applications.micrographs.batch import Batch, train_folder
from pmjump.applications.micrographs.demo import SIMULATED_COUNT
from pmjump.applications.micrographs.results import ResultFolder
from pmjump.cli.display import Display


def _count_line(name: str, result: pj.Segmentation) -> str:
    return f"{name}: {result.count} objects (90% interval {result.low} to {result.high})"


def demo(display: Display, out: Path, seed: int) -> None:
    truth = {"simulated": SIMULATED_COUNT, "coins": 24}
    for name, result in pj.demo(out, seed=seed, progress=display.progress).items():
        display.say(f"{_count_line(name, result)}; there are {truth[name]}")
    display.say(f"The outlines are drawn in {out / '*_overlay.png'}")


def train(display: Display, folder: Path, out: Path, **options: Any) -> None:
    model, used, unlabelled = train_folder(folder, out, progress=display.progress, **options)
    if unlabelled:
        display.say(f"Passed over, for having no labels: {', '.join(path.name for path in unlabelled)}")
    diameter = 2 * model.template.radius / model.zoom
    display.say(
        f"Wrote {out}: texture {model.kind}, from {len(used)} images, for objects about {diameter:.0f} pixels wide"
    )


def segment(
    display: Display, images: list[Path], out: Path, model: Path | None, overwrite: bool, **options: Any
) -> None:
    reading = {name: options.pop(name) for name in ("channel", "pixel_size", "animate")}
    batch = Batch(images, ResultFolder(out, overwrite), pj.MicrographModel.load(model) if model else None, **reading)
    for name, result in batch.run(display.progress, **options):
        display.say(_count_line(name, result))
    display.say(f"The results are in {out}")
