"""Which files belong together: NAME.png, and beside it NAME_labels.*, NAME_prob.* and the like."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pmjump.io.formats import READERS, split_name
from pmjump.io.rois import ROI_SUFFIXES

_TABLES = (".csv", ".json", ".nc")
_NO_IMAGES = ("_labels.zip", "_labels.roi", "_rois.zip", "_chain.gif")
_ROLES = (
    *("labels", "classes", "prob", "membranes", "membranes_prob"),
    *("overlay", "probability", "restored", "rois", "centre_lines", "centre_overlay", "centre_probability"),
)


def _stem(path: Path) -> str:
    # One name can be spelt with whole accented letters or with separate accents, as macOS does.
    return unicodedata.normalize("NFC", split_name(path)[0])


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Check the path.")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())


def images_in(folder: Path) -> list[Path]:
    return [path for path in _files_in(folder) if split_name(path)[1] in READERS]


def unknown_files(inputs: Sequence[Path]) -> list[Path]:
    """The files in these folders that are no image of a known format, nor its regions, nor a table of results."""
    unknown = []
    for folder in filter(Path.is_dir, inputs):
        for path in _files_in(folder):
            stem, suffix = split_name(path)
            if suffix not in (*READERS, *_TABLES) and not (stem + suffix).endswith(_NO_IMAGES):
                unknown.append(path)
    return unknown


class Companions:
    """Finds the file NAME_role beside an image. It lists each folder once."""

    def __init__(self) -> None:
        self._listed = dict[Path, dict[str, list[Path]]]()

    def find(self, image: Path, role: str) -> Path | None:
        if image.parent not in self._listed:
            by_stem = defaultdict(list)
            for path in _files_in(image.parent):
                by_stem[_stem(path)].append(path)
            self._listed[image.parent] = by_stem
        suffixes = (*READERS, *ROI_SUFFIXES) if role == "labels" else READERS
        named = self._listed[image.parent].get(f"{_stem(image)}_{role}", [])
        found = [path for path in named if split_name(path)[1] in suffixes]
        if len(found) > 1:
            raise ValueError(f"Both {found[0]} and {found[1]} could be the {role} of {image.name}. Move one away.")
        return found[0] if found else None

    def require(self, image: Path, role: str) -> Path:
        if (found := self.find(image, role)) is None:
            raise FileNotFoundError(f"{image} needs a file {_stem(image)}_{role}.png, or .tif, beside it.")
        return found


def without_companions(paths: Sequence[Path]) -> list[Path]:
    taken = {(path.parent, f"{_stem(path)}_{role}") for path in paths for role in _ROLES}
    return [path for path in paths if (path.parent, _stem(path)) not in taken]


def output_names(paths: Sequence[Path]) -> list[str]:
    """Each input's NAME. Inputs that share one keep their folders, or else their suffixes, to tell them apart."""
    paths = [Path(os.path.abspath(path)) for path in paths]
    folders = defaultdict(list)
    for path in paths:
        folders[_stem(path).casefold()].append(path.parent)
    roots = {stem: os.path.commonpath(alike) for stem, alike in folders.items()}
    names = [(path.parent.relative_to(roots[_stem(path).casefold()]) / _stem(path)).as_posix() for path in paths]
    uses = Counter(name.casefold() for name in names)
    return [
        name + path.name[len(split_name(path)[0]) :] if uses[name.casefold()] > 1 else name
        for name, path in zip(names, paths, strict=True)
    ]


def named_images(inputs: Sequence[Path]) -> dict[str, Path]:
    """Images, and those in folders, by name. Labels and maps that a wildcard took in with their image are left out."""
    listed = [path for given in inputs for path in (images_in(given) if given.is_dir() else [given])]
    paths = without_companions(list({path.absolute(): path for path in listed}.values()))
    if not paths:
        raise FileNotFoundError(
            f"There are no images in {', '.join(map(str, inputs))}. The formats are {', '.join(READERS)}."
        )
    return dict(zip(output_names(paths), paths, strict=True))
