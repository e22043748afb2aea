"""Which files belong together: NAME.png, and beside it NAME_labels.*, NAME_prob.* and the like."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pmjump.io.images import SUFFIXES

_ROLES = (
    "labels",
    "classes",
    "centre_lines",
    "centre_overlay",
    "centre_probability",
    "prob",
    "membranes",
    "membranes_prob",
    "overlay",
    "probability",
    "restored",
)


def images_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Check the path.")
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))


def companion(image: Path, role: str) -> Path | None:
    found = [path for path in images_in(image.parent) if path.stem == f"{image.stem}_{role}"]
    if len(found) > 1:
        raise ValueError(f"Both {found[0]} and {found[1]} could be the {role} of {image.name}. Move one away.")
    return found[0] if found else None


def required_companion(image: Path, role: str) -> Path:
    if (found := companion(image, role)) is None:
        raise FileNotFoundError(f"{image} needs a file {image.stem}_{role}.png, or .tif, beside it.")
    return found


def without_companions(paths: Sequence[Path]) -> list[Path]:
    taken = {(path.parent, f"{path.stem}_{role}") for path in paths for role in _ROLES}
    return [path for path in paths if (path.parent, path.stem) not in taken]


def output_names(paths: Sequence[Path]) -> list[str]:
    """Each input's NAME. Inputs that share one keep their folders, or else their suffixes, to tell them apart."""
    paths = [Path(os.path.abspath(path)) for path in paths]
    names = []
    for path in paths:
        alike = [other for other in paths if other.stem.casefold() == path.stem.casefold()]
        folder = path.parent.relative_to(os.path.commonpath([other.parent for other in alike]))
        names.append((folder / path.stem).as_posix())
    uses = Counter(name.casefold() for name in names)
    return [name + path.suffix if uses[name.casefold()] > 1 else name for name, path in zip(names, paths, strict=True)]


def named_images(inputs: Sequence[Path]) -> dict[str, Path]:
    """Images, and those in folders, by name. Labels and maps that a wildcard took in with their image are left out."""
    listed = [path for given in inputs for path in (images_in(given) if given.is_dir() else [given])]
    paths = without_companions(list({path.absolute(): path for path in listed}.values()))
    if not paths:
        raise FileNotFoundError(f"There are no images in {', '.join(map(str, inputs))}.")
    return dict(zip(output_names(paths), paths, strict=True))
