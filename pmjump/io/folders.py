"""Which files belong together: NAME.png, and beside it NAME_labels.*, NAME_prob.* and the like."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pmjump.io.formats import READERS, split_name

_ROLES = (
    *("labels", "classes", "prob", "membranes", "membranes_prob"),
    *("overlay", "probability", "restored", "rois", "centre_lines", "centre_overlay", "centre_probability"),
)


def _stem(path: Path) -> str:
    # One name can be spelt with whole accented letters or with separate accents, as macOS does.
    return unicodedata.normalize("NFC", split_name(path)[0])


def images_in(folder: Path, also: tuple[str, ...] = ()) -> list[Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Check the path.")
    return sorted(p for p in folder.iterdir() if split_name(p)[1] in (*READERS, *also) and not p.name.startswith("."))


def companion(image: Path, role: str) -> Path | None:
    found = [
        path
        for path in images_in(image.parent, (".zip",) * (role == "labels"))
        if _stem(path) == f"{_stem(image)}_{role}"
    ]
    if len(found) > 1:
        raise ValueError(f"Both {found[0]} and {found[1]} could be the {role} of {image.name}. Move one away.")
    return found[0] if found else None


def required_companion(image: Path, role: str) -> Path:
    if (found := companion(image, role)) is None:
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
        raise FileNotFoundError(f"There are no images in {', '.join(map(str, inputs))}.")
    return dict(zip(output_names(paths), paths, strict=True))
