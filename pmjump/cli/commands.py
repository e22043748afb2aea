"""Each command: one call of the library, and what to tell the user. Each imports only what it needs."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pmjump as pj
from pmjump.applications.running.process import ONE_CORE, share_gpu
from pmjump.cli.display import Display


def _backend(options: Namespace) -> Literal["numba", "jax"]:
    return "jax" if options.device in ("gpu", "jax") else "numba"


@contextmanager
def _workers(options: Namespace, inputs: Sequence[Path], module: str) -> Iterator[pj.Workers]:
    """For several inputs they start at once, and load the application's `module` while this process does."""
    count = options.workers
    if count == 1:
        os.environ.update(ONE_CORE)
    else:
        share_gpu()
    if count is None and options.device == "gpu" and not options.scheduler:
        # Several processes would only take turns on the one GPU.
        count = 1
    with pj.Workers(count, options.scheduler) as workers:
        if len(inputs) > 1 or inputs[0].is_dir():
            workers.prepare(f"pmjump.applications.{module}")
        yield workers


def _name_unknown_files(display: Display, inputs: Sequence[Path]) -> None:
    from pmjump.io.folders import unknown_files

    if unknown := unknown_files(inputs):
        names = ", ".join(path.name for path in unknown)
        display.say(f"Passed over, for their unknown format: {names}. Save any that are images as TIFF.")


def demo(display: Display, options: Namespace) -> None:
    from pmjump.applications.micrographs.demo import TRUE_COUNTS

    for name, result in pj.demo(options.out, seed=options.seed, progress=display.progress).items():
        display.say(f"{name}: {result.headline}; there are {TRUE_COUNTS[name]}")
    display.say(f"The outlines are drawn in {options.out / '*_overlay.png'}")


def train(display: Display, options: Namespace) -> None:
    from pmjump.applications.membranes.files import train_membranes_on_files
    from pmjump.applications.micrographs.training.files import TrainingFolder, TrainOptions, train_on_files
    from pmjump.io.images import Choice

    if options.membranes and (options.texture != "network" or options.pixel_size):
        raise ValueError("--membranes takes neither --texture nor --pixel-size.")
    _name_unknown_files(display, [options.folder])
    folder = TrainingFolder(options.folder, "membranes" if options.membranes else "labels")
    choice = Choice(options.channel, options.plane)
    training = TrainOptions(seed=options.seed, progress=display.progress)
    if options.steps is not None:
        training["steps"] = options.steps
    if options.membranes:
        train_membranes_on_files(folder, options.out, choice, training, overwrite=options.overwrite)
        purpose = "membranes"
    else:
        model = train_on_files(
            folder,
            options.out,
            choice,
            training,
            texture=options.texture,
            pixel_size=options.pixel_size,
            overwrite=options.overwrite,
        )
        purpose = f"objects about {2 * model.template.radius / model.zoom:.0f} pixels wide"
    if folder.unlabelled:
        display.say(f"Passed over, for having no labels: {', '.join(path.name for path in folder.unlabelled)}")
    display.say(f"Wrote {options.out}, from {len(folder.labelled)} images, for {purpose}")


def trace(display: Display, options: Namespace) -> None:
    with _workers(options, options.images, "membranes.files") as workers:
        from pmjump.applications.membranes.files import TraceFiles
        from pmjump.applications.running.batch import run_batch
        from pmjump.io.folders import named_images
        from pmjump.io.images import Choice

        _name_unknown_files(display, options.images)
        model = pj.MembraneModel.load(options.model)
        command = TraceFiles(
            options.out, model, Choice(options.channel, options.plane), options.seed, options.overwrite
        )
        display.report(run_batch(command, named_images(options.images), workers, display.progress), options.out)


def segment(display: Display, options: Namespace) -> None:
    with _workers(options, options.images, "micrographs.files") as workers:
        from pmjump.applications.micrographs.files import SegmentFiles, SegmentOptions
        from pmjump.applications.running.batch import run_batch
        from pmjump.io.folders import named_images
        from pmjump.io.images import Choice

        _name_unknown_files(display, options.images)
        settings = SegmentOptions(
            seed=options.seed, diameter=options.diameter, tile=options.tile, backend=_backend(options)
        )
        if options.draws is not None:
            settings["draws"] = options.draws
        command = SegmentFiles(
            options.out,
            pj.MicrographModel.load(options.model) if options.model else None,
            Choice(options.channel, options.plane),
            settings,
            pixel_size=options.pixel_size,
            animate=options.animate,
            overwrite=options.overwrite,
        )
        display.report(run_batch(command, named_images(options.images), workers, display.progress), options.out)


def register(display: Display, options: Namespace) -> None:
    if any(len(files) != (2 if options.labels else 1) for files in options.stratum):
        raise ValueError("Each --stratum takes a template, and its labels if and only if --labels is given.")
    with _workers(options, options.patients, "anatomy.files") as workers:
        from pmjump.applications.anatomy.files import Channel, RegisterFiles, Stratum
        from pmjump.applications.running.batch import run_batch

        command = RegisterFiles(
            [Stratum(options.template, options.labels), *(Stratum(*files) for files in options.stratum)],
            options.patients,
            options.out,
            landmarks=options.landmarks,
            patient_landmarks=options.patient_landmarks,
            mask=options.mask,
            channels=[Channel(*files) for files in options.with_channel],
            ignore_origin=options.ignore_origin,
            draws=options.draws,
            seed=options.seed,
            backend=_backend(options),
            overwrite=options.overwrite,
        )
        display.report(run_batch(command, command.named_patients, workers, display.progress), options.out)


def track(display: Display, options: Namespace) -> None:
    from pmjump.applications.running.batch import run_batch
    from pmjump.applications.tracks.files import TrackFiles, TrackOptions

    settings = TrackOptions(seed=options.seed)
    if options.draws is not None:
        settings["draws"] = options.draws
    if options.dynamic_range is not None:
        settings["dynamic_range_db"] = options.dynamic_range
    motion = pj.SmoothMotion().at_speed(options.speed)
    command = TrackFiles(options.out, motion, options.mesh, settings, options.overwrite)
    display.report(run_batch(command, {options.file.stem: options.file}, pj.Workers(1), display.progress), options.out)


COMMANDS: dict[str, Callable[[Display, Namespace], None]] = {
    command.__name__: command for command in (demo, train, segment, trace, register, track)
}
