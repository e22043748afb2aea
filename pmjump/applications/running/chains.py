"""Running an application's chains, and arranging their draws for ArviZ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pmjump.applications.running.progress import Progress
from pmjump.io.archive import FORMAT_VERSION
from pmjump.io.checkpoint import Checkpoint
from pmjump.steppers import Draw


class Step(Protocol):
    """A step method that can run a chain by itself."""

    @property
    def iterate(self) -> Callable[..., Iterator[Draw]]: ...


def kept_draws(
    step: Step,
    points: Sequence[Mapping[str, NDArray]],
    seeds: Sequence[np.random.SeedSequence | np.random.Generator],
    store: Checkpoint | None,
    stage: str,
    progress: Progress,
    *,
    tune: int,
    draws: int,
    **options: float,
) -> Iterator[Draw]:
    """The draws after tuning of a chain from each point, chain after chain. `options` are for `step.iterate`."""
    for chain, (point, seed) in enumerate(zip(points, seeds, strict=True)):
        own = store and store.part(f"chain-{chain}")
        for index, draw in enumerate(step.iterate(point, tune=tune, draws=draws, seed=seed, store=own, **options)):
            progress(stage, (chain + (index + 1) / (tune + draws)) / len(points))
            if index >= tune:
                yield draw


def in_slots(rows: NDArray, draw: NDArray, draws: int) -> NDArray:
    """(draws, slots, ...), with NaN where there is no object, from a row for each object and the draw that holds it."""
    order = np.argsort(draw, kind="stable")
    counts = np.bincount(draw, minlength=draws)
    slot = np.empty_like(order)
    slot[order] = np.arange(len(draw)) - np.repeat(counts.cumsum() - counts, counts)
    result = np.full((draws, max(1, int(counts.max())), *rows.shape[1:]), np.nan, np.float32)
    result[draw, slot] = rows
    return result


def by_chain(
    chains: int, variables: Mapping[str, ArrayLike], axes: Mapping[str, Sequence[str]] | None = None
) -> xr.Dataset:
    """From arrays whose first axis runs over the draws, chain after chain. `axes` names the others."""

    def split(name: str, values: ArrayLike) -> tuple[tuple[str, ...], NDArray]:
        array = np.asarray(values)
        own = (axes or {}).get(name) or [f"{name}_dim_{axis}" for axis in range(array.ndim - 1)]
        return ("chain", "draw", *own), array.reshape(chains, len(array) // chains, *array.shape[1:])

    dataset = xr.Dataset({name: split(name, values) for name, values in variables.items()})
    return dataset.assign_coords(chain=np.arange(chains), draw=np.arange(dataset.sizes["draw"]))


def stored_tree(about: Mapping[str, object], **groups: xr.Dataset) -> xr.DataTree:
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"pmjump_format": FORMAT_VERSION, **about}), **groups})
