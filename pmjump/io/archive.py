"""Stored models and checkpoints: a NumPy archive of named arrays, with a JSON header and no pickle."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmjump.io.atomic import replacing

FORMAT_VERSION = 1
# Work in progress differs from format 1 in the names of a `JumpDiffusion` chain's state.
CHECKPOINT_FORMAT = 2


def write_archive(
    path: Path, header: Mapping[str, object], arrays: Mapping[str, ArrayLike], compressed: bool = True
) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        text = json.dumps({"pmjump_format": FORMAT_VERSION, **header})
        save = np.savez_compressed if compressed else np.savez
        save(file, allow_pickle=False, header=text, **arrays)


def read_archive(
    path: Path, kind: str = "a model from pmjump train", remedy: str = "Train it again."
) -> tuple[dict[str, Any], dict[str, NDArray]]:
    if not path.is_file():
        raise FileNotFoundError(f"The model {path} does not exist. Check the path, or make one with pmjump train.")
    try:
        with np.load(path) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("header").item())
        version = header["pmjump_format"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not {kind}, or it is damaged. {remedy}") from error
    if version > CHECKPOINT_FORMAT:
        raise ValueError(
            f"{path} has format {version}, but this pmjump reads up to {CHECKPOINT_FORMAT}. Upgrade pmjump."
        )
    return header, arrays
