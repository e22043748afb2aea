"""Each command: one call of the library, and what to tell the user. Each imports only what it needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pmjump as pj
from pmjump.applications.running.process import ONE_CORE, share_gpu
from pmjump.cli.display import Display


def _choice(options: dict[str, Any]) -> Any:
    from pmjump.io.images import Choice

    return Choice(options.pop("channel"), options.pop("plane"))


def _name_unknown_files(display: Display, inputs: list[Path]) -> None:
    from pmjump.io.folders import unknown_files

    if unknown := unknown_files(inputs):
        names = ", ".join(path.name for path in unknown)
        display.say(f"Passed over, for their unknown format: {names}. Save any that are images as TIFF.")


def _backend(device: str | None) -> str:
    return "jax" if device in ("gpu", "jax") else "numba"


@contextmanager
def _workers(options: dict[str, Any], device: str | None, inputs: list[Path], module: str) -> Iterator[Any]:
    """For several inputs they start at once, and load `module` while this process does."""
    count = options.pop("workers")
    scheduler = options.pop("scheduler")
    if count == 1:
        os.environ.update(ONE_CORE)
    else:
        share_gpu()
    # Several processes would only take turns on the one GPU.
    with pj.Workers(count or (1 if device == "gpu" and not scheduler else None), scheduler) as workers:
        if len(inputs) > 1 or inputs[0].is_dir():
            workers.prepare(f"pmjump.applications.{module}")
        yield workers


def demo(display: Display, out: Path, seed: int) -> None:
    from pmjump.applications.micrographs.demo import SIMULATED_COUNT

    truth = {"simulated": SIMULATED_COUNT, "coins": 24}
    for name, result in pj.demo(out, seed=seed, progress=display.progress).items():
        display.say(f"{name}: {result.headline}; there are {truth[name]}")
    display.say(f"The outlines are drawn in {out / '*_overlay.png'}")


def train(display: Display, folder: Path, out: Path, membranes: bool, device: str | None, **options: Any) -> None:
    from pmjump.applications.membranes.files import train_membrane_folder
    from pmjump.applications.micrographs.files import train_folder

    _name_unknown_files(display, [folder])
    options |= {"choice": _choice(options), "progress": display.progress}
    if membranes:
        if options.pop("texture") != "network" or options.pop("pixel_size"):
            raise ValueError("--membranes takes neither --texture nor --pixel-size.")
        (used, unlabelled) = train_membrane_folder(folder, out, **options)
        purpose = "membranes"
    else:
        model, used, unlabelled = train_folder(folder, out, **options)
        purpose = f"objects about {2 * model.template.radius / model.zoom:.0f} pixels wide"
    if unlabelled:
        display.say(f"Passed over, for having no labels: {', '.join(path.name for path in unlabelled)}")
    display.say(f"Wrote {out}, from {len(used)} images, for {purpose}")


def trace(display: Display, images: list[Path], out: Path, model: Path, device: str | None, **options: Any) -> None:
    _name_unknown_files(display, images)
    with _workers(options, device, images, "membranes.files") as workers:
        from pmjump.applications.membranes.files import MembraneBatch

        batch = MembraneBatch(images, out, pj.MembraneModel.load(model), _choice(options), **options)
        display.report(batch.run(workers, display.progress), out)


def segment(
    display: Display,
    images: list[Path],
    out: Path,
    model: Path | None,
    overwrite: bool,
    device: str | None,
    **options: Any,
) -> None:
    _name_unknown_files(display, images)
    with _workers(options, device, images, "micrographs.files") as workers:
        from pmjump.applications.micrographs.files import Batch
        from pmjump.applications.micrographs.results import ResultFolder

        options["backend"] = _backend(device)
        folder = ResultFolder(out.absolute(), overwrite)
        loaded = pj.MicrographModel.load(model) if model else None
        display.report(Batch(images, folder, loaded, _choice(options), options).run(workers, display.progress), out)


def register(
    display: Display,
    template: Path,
    labels: Path | None,
    stratum: list[list[Path]],
    with_channel: list[list[Path]],
    device: str | None,
    **options: Any,
) -> None:
    if any(len(given) != 1 + bool(labels) for given in stratum):
        raise ValueError("Each --stratum takes a template, and its labels if and only if --labels is given.")
    strata = [(template, labels), *((given[0], given[1] if labels else None) for given in stratum)]
    settings = {name: options.pop(name) for name in ("draws", "seed")}
    settings["backend"] = _backend(device)
    with _workers(options, device, options["patients"], "anatomy.cohort") as workers:
        from pmjump.applications.anatomy.cohort import Cohort

        cohort = Cohort(strata, channels=with_channel, **options)
        display.report(cohort.run(workers, display.progress, **settings), cohort.out)


def track(display: Display, file: Path, out: Path, speed: float, mesh: list[Path], **options: Any) -> None:
    from pmjump.applications.tracks.files import track_file

    motion = pj.SmoothMotion().at_speed(speed)
    tracks = track_file(file, out, meshes=mesh, motion=motion, progress=display.progress, **options)
    for number, rows in tracks.groupby("track"):
        kind = rows.filter(regex="^type_").mean()
        named = f", {str(kind.idxmax()).removeprefix('type_')} with probability {kind.max():.2f}" if len(kind) else ""
        display.say(
            f"track {number}: steps {rows['step'].min()} to {rows['step'].max()}, {rows['snr_db'].mean():.0f} dB{named}"
        )
    display.say(f"{'No track was found. ' * tracks.empty}The results are in {out}; start with tracks.png")
