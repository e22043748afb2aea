"""`segment` on files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypedDict

from numpy.typing import NDArray

from pmjump.applications.micrographs.results import TABLES, result_folder, summary_of, write_results
from pmjump.applications.micrographs.segment import checked_lazily, segment
from pmjump.applications.micrographs.survey import is_large
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.applications.running.batch import Job, Summary
from pmjump.applications.running.progress import Progress
from pmjump.applications.running.workers import Workers
from pmjump.io.annotations import probability_for
from pmjump.io.digests import digest_of_arrays
from pmjump.io.folders import Companions
from pmjump.io.formats.orientation import UPRIGHT
from pmjump.io.images import Choice, Image, read_image
from pmjump.io.results import Record, ResultFolder
from pmjump.steppers import Backend


class SegmentOptions(TypedDict, total=False):
    """Arguments of `segment`."""

    seed: int
    draws: int
    diameter: float | None
    tile: int | None
    backend: Backend


@dataclass(frozen=True)
class SegmentFiles:
    """The command `segment`. A `pixel_size` takes the place of the files' own."""

    out: Path
    model: MicrographModel | None
    choice: Choice
    options: SegmentOptions
    pixel_size: float | None = None
    animate: bool = False
    overwrite: bool = False
    companions: Companions = field(default_factory=Companions)
    tables: ClassVar[Mapping[str, Sequence[str]]] = TABLES

    def job(self, name: str, path: Path) -> Job:
        image = read_image(path, self.choice)
        image = replace(image, pixel_size=self.pixel_size or image.pixel_size)
        given = None
        if self.model is not None and self.model.kind == "given":
            given = probability_for(image, self.companions.require(path, "prob"), self.choice.plane)
        checked_lazily(image.pixels, given, self.model, str(path))
        settings = {
            **self.options,
            "pixel_size": image.pixel_size,
            "animate": self.animate,
            "model": None if self.model is None else self.model.digest,
            "map": None if given is None else digest_of_arrays([given]),
        }
        if image.imagej_orientation != UPRIGHT:
            settings["imagej_orientation"] = image.imagej_orientation
        results = result_folder(self.out, name, image.pixels, settings, [path], self.overwrite)
        write = partial(_segment, name, image, given, self.model, self.options, self.animate)
        return Job(results, write, has_parts=is_large(image.pixels.shape))

    def summary(self, results: ResultFolder, record: Record) -> Summary:
        return summary_of(results)


def _segment(
    name: str,
    image: Image,
    given: NDArray | None,
    model: MicrographModel | None,
    options: SegmentOptions,
    animate: bool,
    results: ResultFolder,
    progress: Progress,
    workers: Workers | None,
) -> None:
    result = segment(
        image.pixels,
        model,
        probability=given,
        pixel_size=image.pixel_size,
        workers=workers,
        checkpoint=results.checkpoint.folder,
        progress=progress,
        **options,
    )
    write_results(results, name, image, result, animate)
