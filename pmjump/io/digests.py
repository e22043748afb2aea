"""Short digests, which tell one input or result from another."""

from collections.abc import Iterable
from hashlib import file_digest, sha256
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def digest_of_arrays(arrays: Iterable[ArrayLike | None]) -> str:
    digest = sha256()
    for given in arrays:
        array = np.asarray(given)
        digest.update(str(array.shape).encode())
        if given is None:
            continue
        # Row by row, so that a memory map is never copied whole.
        for part in array if array.ndim > 1 else [array]:
            digest.update(np.ascontiguousarray(part).tobytes())
    return digest.hexdigest()[:32]


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:32]
